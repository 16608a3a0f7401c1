#include <algorithm>
#include <sstream>

#include "npu_ops/instruction_table.h"
#include "npu_ops/pipeline/parameters.h"
#include "planner/plan.h"

namespace npu_ops::planner {

// See pipeline/ordered.h.
#define NPU_OPS_USE_WRAPPER(Name, ...) "#define " #Name " Ordered" #Name "\n"

// Macros for CANN's headers, which its run-time compiler is not given.
// - Tensors carry no shape, which makes each a third of the size on the stack.
// - No repeat of ours reads what an earlier one wrote, so a 950 needs no barrier between them.
// - Without the last, an A2 ignores SetL2CacheHint.
constexpr char kSettings[] = R"(#ifndef K_MAX_SHAPE_DIM
#define K_MAX_SHAPE_DIM 0
#endif
#ifndef NO_OVERLAP_IN_MULTI_REPEAT
#define NO_OVERLAP_IN_MULTI_REPEAT
#endif
#if !defined(NPU_OPS_NO_L2_HINT) && __NPU_ARCH__ == 2201
#ifndef L2_CACHE_HINT
#define L2_CACHE_HINT
#endif
#endif
)";

std::string EntryName(const Kernel& kernel, int entry) {
  std::string name = "npu_ops_" + std::string(kernel.name) +
                     std::array{"_dense", "_tiled", "_wide", "_rows"}[entry];
  std::ranges::replace_if(name, [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return name;
}

std::vector<Entry> EntriesOf(const Kernel& kernel) {
  if (kernel.fills) return {kDenseEntry};
  if (kernel.reduces_rows()) return {kWideEntry, kRowsEntry};
  return {kDenseEntry, kTiledEntry, kWideEntry};
}

std::string Source(const Kernel& kernel) {
  std::ostringstream text;
  text << kSettings << "#include \"npu_ops/pipeline/ordered.h\"\n"
       << NPU_OPS_INSTRUCTIONS(NPU_OPS_USE_WRAPPER);
  const auto include = [&](const char* name) {
    text << "#include \"npu_ops/pipeline/" << name << ".h\"\n";
  };
  include(kernel.reduces_rows() ? "rows/core" : "dense");
  if (!kernel.fills) include("tiled");
  text << kernel.source;
  const std::string own = kernel.type_name;
  const std::string elementwise = kernel.reduces_rows() ? "npu_ops::pipeline::Copying" : own;
  for (const Entry entry : EntriesOf(kernel)) {
    const int axes = entry == kTiledEntry ? pipeline::kOrdinaryAxes : pipeline::kMaxAxes;
    std::string parameter = "Tiled<" + elementwise + ", " + std::to_string(axes) + ">";
    std::string run = "RunTiled<" + elementwise + ">";
    if (entry == kDenseEntry) {
      parameter = "Dense<" + own + ">";
      run = "RunDense<" + own + ">";
    } else if (entry == kRowsEntry) {
      parameter = "rows::Parameter<" + own + ">";
      run = "rows::Run<npu_ops::pipeline::rows::StagesOf<" + own + ">>";
    }
    text << "\nextern \"C\" __global__ __vector__ void " << EntryName(kernel, entry)
         << "(npu_ops::pipeline::" << parameter << " parameter) {\n  npu_ops::pipeline::" << run
         << "(ViewOf(parameter));\n}\n";
  }
  return text.str();
}

}  // namespace npu_ops::planner
