// The checked backend, and what npu_ops._checked needs of it.
#include "torch/backend.h"

#include <pybind11/stl.h>

#include <atomic>
#include <variant>

#include "checked/run.h"
#include "program/program.h"
#include "torch/module.h"

namespace npu_ops::checked {
namespace {

namespace py = pybind11;

std::atomic<int> cores;
std::atomic<Rounding> rounding;

class CheckedBackend final : public Backend {
 public:
  const char* Refusal(const Kernel& kernel, c10::ArrayRef<NpuOpsDType> dtypes,
                      c10::Device) override {
    for (const NpuOpsDType dtype : dtypes) {
      if (!program::Supports(kernel, dtype)) return "an Atlas A2 has no arithmetic for the dtype";
    }
    return nullptr;
  }

  std::optional<Cost> Run(const Launch& launch, c10::Device) override {
    return checked::Run(launch, {cores, rounding, true}).cost;
  }
};

// A number, or a tensor's dtype, address and strides.
using Described = std::variant<double, std::tuple<int, uintptr_t, std::vector<int64_t>>>;
using Operands = std::vector<std::optional<Described>>;

void SetOperands(const Launch& launch, const Operands& described, Operand* operands) {
  for (size_t i = 0; i < described.size(); ++i) {
    if (!described[i]) continue;
    if (const double* value = std::get_if<double>(&*described[i])) {
      operands[i] = {Operand::Kind::kScalar, NPU_OPS_FLOAT32, nullptr, *value, {}};
      continue;
    }
    const auto& [dtype, address, strides] = std::get<1>(*described[i]);
    if (std::ssize(strides) != launch.rank) throw py::value_error("each axis needs a stride");
    if (!program::Supports(*launch.kernel, NpuOpsDType(dtype))) {
      throw py::value_error("an Atlas A2 has no arithmetic for the dtype");
    }
    operands[i] = {
        Operand::Kind::kTensor, NpuOpsDType(dtype), reinterpret_cast<void*>(address), 0, {}};
    std::ranges::copy(strides, operands[i].strides);
  }
}

py::list Describe(std::span<const pipeline::Stream> streams) {
  py::list described;
  for (const pipeline::Stream& stream : streams) {
    const bool in_memory = stream.address != 0, held = stream.route == pipeline::Route::kHeld;
    described.append(py::dict(
        py::arg("run") = in_memory ? stream.run : 0, py::arg("summed") = stream.summed != 0,
        py::arg("gathered") =
            held && (stream.table != pipeline::kNone ||
                     (stream.summed != 0 && stream.fold_table != pipeline::kNone))));
  }
  return described;
}

py::dict Describe(const program::Layout& step) {
  const pipeline::Tiling& tiling = step.tiling;
  int64_t tiles = 1;
  for (int axis = 0; axis < tiling.rank; ++axis) tiles *= tiling.cuts[axis].count;
  py::list tile;
  for (int k = tiling.tile_rank - 1; k >= 0; --k)
    tile.append(tiling.cuts[tiling.tile_axes[k].axis].extent);
  return py::dict(py::arg("cores") = step.blocks, py::arg("tiles") = tiles, py::arg("tile") = tile,
                  py::arg("chunk") = tiling.chunk, py::arg("only_sums") = tiling.only_sums != 0,
                  py::arg("queue_bytes") = 2 * (tiling.in_bytes + tiling.out_bytes),
                  py::arg("work_bytes") = tiling.work_bytes,
                  py::arg("inputs") = Describe(tiling.inputs),
                  py::arg("outputs") = Describe(tiling.outputs));
}

// Axes are innermost first.
py::dict Simulate(const Kernel& kernel, int format, const std::vector<int64_t>& sizes,
                  const Operands& inputs, const Operands& outputs, int core_count,
                  bool has_values) {
  if (sizes.empty() || sizes.size() > kMaxRank || std::ranges::min(sizes) < 1 || core_count < 1 ||
      std::ssize(inputs) != kernel.abi.inputs || std::ssize(outputs) != kernel.abi.outputs) {
    throw py::value_error(std::string("that is no launch of ") + kernel.abi.name);
  }
  Launch launch{&kernel, NpuOpsDType(format), int(sizes.size()), {}, {}, {}};
  std::ranges::copy(sizes, launch.sizes);
  SetOperands(launch, inputs, launch.inputs);
  SetOperands(launch, outputs, launch.outputs);
  Simplify(launch);
  const Outcome outcome = Run(launch, {core_count, rounding, has_values});
  const Cost& cost = outcome.cost;
  py::list steps;
  for (const program::Layout& step : outcome.steps) steps.append(Describe(step));
  return py::dict(
      py::arg("steps") = steps, py::arg("workspace_bytes") = outcome.workspace_bytes,
      py::arg("bytes_read") = cost.bytes_read, py::arg("bytes_written") = cost.bytes_written,
      py::arg("vector_cycles") = cost.vector_cycles, py::arg("copy_sizes") = cost.copy_sizes,
      py::arg("core_bytes") = cost.core_bytes, py::arg("core_cycles") = cost.core_cycles);
}

const ModulePart checked_part([](py::module_& module) {
  module.def("use_checked_backend", [] { SetBackend(std::make_unique<CheckedBackend>()); });
  module.def("configure_checker", [](int core_count, int mode) {
    cores = core_count;
    rounding = Rounding(mode);
  });
  module.def("simulate", Simulate);
  module.def("device_source", program::Source);
});

}  // namespace
}  // namespace npu_ops::checked
