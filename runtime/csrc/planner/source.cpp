#include <algorithm>
#include <sstream>

#include "npu_ops/instruction_table.h"
#include "npu_ops/pipeline/parameters.h"
#include "planner/plan.h"

namespace npu_ops::planner {

// See pipeline/ordered.h.
#define NPU_OPS_USE_WRAPPER(Name, ...) "#define " #Name " Ordered" #Name "\n"

// Without this macro, which the run-time compiler is not given, an A2 ignores SetL2CacheHint.
constexpr char kL2Hint[] = R"(#if !defined(NPU_OPS_NO_L2_HINT) && __NPU_ARCH__ == 2201
#ifndef L2_CACHE_HINT
#define L2_CACHE_HINT
#endif
#endif
)";

std::string EntryName(const Kernel& kernel, int entry) {
  std::string name =
      "npu_ops_" + std::string(kernel.name) + std::array{"_dense", "_tiled", "_wide"}[entry];
  std::ranges::replace_if(name, [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return name;
}

std::string Source(const Kernel& kernel) {
  std::ostringstream text;
  text << kL2Hint << "#include \"npu_ops/pipeline/ordered.h\"\n"
       << NPU_OPS_INSTRUCTIONS(NPU_OPS_USE_WRAPPER) << "#include \"npu_ops/pipeline/dense.h\"\n"
       << (kernel.fills ? "" : "#include \"npu_ops/pipeline/tiled.h\"\n") << kernel.source;
  for (int entry = 0; entry < EntryCount(kernel); ++entry) {
    const bool dense = entry == kDenseEntry;
    const char* name = dense ? "Dense<" : "Tiled<";
    text << "\nextern \"C\" __global__ __vector__ void " << EntryName(kernel, entry)
         << "(npu_ops::pipeline::" << name << kernel.type_name;
    if (!dense) {
      text << ", " << (entry == kTiledEntry ? pipeline::kOrdinaryAxes : pipeline::kMaxAxes);
    }
    text << "> parameter) {\n  npu_ops::pipeline::Run" << name << kernel.type_name
         << ">(npu_ops::pipeline::ViewOf(parameter));\n}\n";
  }
  return text.str();
}

}  // namespace npu_ops::planner
