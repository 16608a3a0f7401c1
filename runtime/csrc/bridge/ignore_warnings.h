#pragma once

#include <c10/util/Exception.h>

namespace npu_ops {

// Drops torch's warnings on this thread while it lives.
class IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}

  const c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace npu_ops
