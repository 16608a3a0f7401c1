#include <algorithm>
#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <string_view>

#include "npu_ops/instruction_table.h"
#include "npu_ops/pipeline/parameters.h"
#include "planner/plan.h"

namespace npu_ops::planner {
namespace {

// Writes text with each of the runtime's headers in the place of its first #include.
class Flattener {
 public:
  void Add(std::string_view text) {
    static const std::map<std::string_view, std::string_view> kHeaders = {
#include "embedded_headers.inc"
    };
    static const std::regex kInclude(R"(^\s*#\s*include\s*[<"]([^>"]+)[>"])");
    static const std::regex kOnce(R"(^\s*#\s*pragma\s+once)");
    std::istringstream lines{std::string(text)};
    for (std::string line; std::getline(lines, line);) {
      const bool directive = line.find('#') != std::string::npos;
      if (directive && std::regex_search(line, kOnce)) continue;
      std::smatch match;
      if (!directive || !std::regex_search(line, match, kInclude)) {
        flat += line + '\n';
        continue;
      }
      const std::string name = match[1];
      if (name.starts_with("npu_ops/host/") || !included_.insert(name).second) continue;
      const auto header = kHeaders.find(name);
      if (header == kHeaders.end()) {
        flat += line + '\n';
      } else {
        Add(header->second);
      }
    }
  }

  std::string flat;

 private:
  std::set<std::string> included_;
};

}  // namespace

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
  Flattener text;
  text.Add(kL2Hint);
  text.Add("#include \"kernel_operator.h\"\n#include \"npu_ops/pipeline/ordered.h\"\n");
  text.Add(NPU_OPS_INSTRUCTIONS(NPU_OPS_USE_WRAPPER));
  text.Add("#include \"npu_ops/pipeline/dense.h\"\n");
  if (!kernel.fills) text.Add("#include \"npu_ops/pipeline/tiled.h\"\n");
  text.Add(kernel.source);
  std::ostringstream entries;
  for (int entry = 0; entry < EntryCount(kernel); ++entry) {
    const bool dense = entry == kDenseEntry;
    const char* name = dense ? "Dense<" : "Tiled<";
    entries << "\nextern \"C\" __global__ __vector__ void " << EntryName(kernel, entry)
            << "(npu_ops::pipeline::" << name << kernel.type_name;
    if (!dense) {
      entries << ", " << (entry == kTiledEntry ? pipeline::kOrdinaryAxes : pipeline::kMaxAxes);
    }
    entries << "> parameter) {\n  npu_ops::pipeline::Run" << name << kernel.type_name
            << ">(npu_ops::pipeline::StepOf(parameter));\n}\n";
  }
  return text.flat + entries.str();
}

}  // namespace npu_ops::planner
