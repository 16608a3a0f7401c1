// Lets each part of the runtime add its own functions to npu_ops._core.
#pragma once

#include <pybind11/pybind11.h>

namespace npu_ops {

// Define one at namespace scope; `bind` runs when the module is imported.
struct ModulePart {
  explicit ModulePart(void (*bind)(pybind11::module_& module));
};

}  // namespace npu_ops
