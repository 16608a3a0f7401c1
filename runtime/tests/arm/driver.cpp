// Runs one launch on raw tensors: driver LIBRARY KERNEL ISA < launch > outputs.
// The launch is 64-bit words: the result's dtype, the rank and the sizes, and then for each input
// and output its dtype, strides, offset and memory, which is a count of bytes and those bytes.
// Every attribute is 1.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "backends/host/isa.h"
#include "backends/host/run.h"
#include "launch/library.h"

namespace {

void Read(void* to, size_t bytes) {
  if (std::fread(to, bytes, 1, stdin) != 1) std::exit(1);
}

int64_t ReadWord() {
  int64_t word;
  Read(&word, sizeof word);
  return word;
}

}  // namespace

int main(int, char** arguments) {
  using namespace npu_ops;
  const Kernel& kernel = *LoadKernels(arguments[1], "").at(std::stoi(arguments[2]));
  host::SetIsa(arguments[3]);
  Launch launch(kernel);
  for (double& attribute : launch.attributes) attribute = 1;
  launch.result_type = static_cast<NpuOpsDType>(ReadWord());
  launch.rank = ReadWord();
  Read(launch.sizes, launch.rank * sizeof(int64_t));

  std::vector<std::vector<char>> memories;
  const auto read = [&](Operand& operand) {
    operand.kind = Operand::Kind::kTensor;
    operand.dtype = static_cast<NpuOpsDType>(ReadWord());
    Read(operand.strides, launch.rank * sizeof(int64_t));
    const int64_t offset = ReadWord();
    auto& memory = memories.emplace_back(ReadWord());
    Read(memory.data(), memory.size());
    operand.data = memory.data() + offset * ElementSize(operand.dtype);
  };
  for (Operand& input : launch.inputs) read(input);
  for (Operand& output : launch.outputs) read(output);
  Simplify(launch);
  host::Run(launch);
  for (size_t i = kernel.inputs; i < memories.size(); ++i) {
    std::fwrite(memories[i].data(), memories[i].size(), 1, stdout);
  }
}
