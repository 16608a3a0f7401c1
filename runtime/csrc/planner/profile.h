// What a compute stage needs and does, found by having it issue its instructions to a recorder.
#pragma once

#include "launch/launch.h"

namespace npu_ops::planner {

struct Profile {
  int temporaries = 0, masks = 0;  // the most that are held at once, numbered ones included
};

// For the launch's kernel, wanted outputs, result type and attributes.
Profile ProfileOf(const Launch& launch);

}  // namespace npu_ops::planner
