// Runs one kernel on raw tensors: driver LIBRARY KERNEL ISA DTYPE ROWS COLUMNS < inputs > outputs.
// In a kernel with several inputs the last is one row, and a second output is summed to match.
#include <cstdio>
#include <string>
#include <vector>

#include "backends/host/isa.h"
#include "backends/host/run.h"
#include "launch/library.h"

int main(int, char** arguments) {
  using namespace npu_ops;
  const Kernel& kernel = *LoadKernels(arguments[1], "").at(std::stoi(arguments[2]));
  Launch launch(kernel);
  host::SetIsa(arguments[3]);
  const auto dtype = launch.result_type = static_cast<NpuOpsDType>(std::stoi(arguments[4]));
  const int64_t rows = std::stoi(arguments[5]), columns = std::stoi(arguments[6]);
  launch.rank = 2;
  launch.sizes[0] = columns;
  launch.sizes[1] = rows;

  std::vector<std::vector<char>> tensors;
  const auto add = [&](Operand& operand, bool one_row) -> std::vector<char>& {
    auto& bytes = tensors.emplace_back((one_row ? 1 : rows) * columns * ElementSize(dtype));
    operand = {Operand::Kind::kTensor, dtype, bytes.data(), 0, {1, one_row ? 0 : columns}};
    return bytes;
  };
  for (int i = 0; i < kernel.inputs; ++i) {
    auto& bytes = add(launch.inputs[i], i > 0 && i == kernel.inputs - 1);
    if (std::fread(bytes.data(), bytes.size(), 1, stdin) != 1) return 1;
  }
  for (int i = 0; i < kernel.outputs; ++i) add(launch.outputs[i], i == 1);
  Simplify(launch);
  host::Run(launch);
  for (size_t i = kernel.inputs; i < tensors.size(); ++i) {
    std::fwrite(tensors[i].data(), tensors[i].size(), 1, stdout);
  }
}
