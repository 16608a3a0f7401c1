#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <string_view>

#include "npu_ops/instruction_table.h"
#include "planner/plan.h"

// See pipeline/ordered.h.
#define NPU_OPS_USE_WRAPPER(Name, ...) "#define " #Name " Ordered" #Name "\n"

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

std::string Source(const Kernel& kernel) {
  Flattener text;
  text.Add(
      "#include \"kernel_operator.h\"\n"
      "#include \"npu_ops/pipeline/ordered.h\"\n" NPU_OPS_INSTRUCTIONS(
          NPU_OPS_USE_WRAPPER) "#include \"npu_ops/pipeline/pipeline.h\"\n");
  text.Add(kernel.source);
  return text.flat + "\nextern \"C\" __global__ __vector__ void " + kEntryName +
         "(npu_ops::pipeline::Tiling tiling) {\n  npu_ops::pipeline::Run<" + kernel.type_name +
         ">(tiling);\n}\n";
}

}  // namespace npu_ops::planner
