// The checked backend, and what npu_ops._checked needs of it.
#include <pybind11/stl.h>

#include <variant>

#include "backends/checked/backend.h"
#include "bridge/device.h"
#include "planner/plan.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

// A number, or a tensor's dtype, address and strides.
using Described = std::variant<double, std::tuple<int, uintptr_t, std::vector<int64_t>>>;
using Operands = std::vector<std::optional<Described>>;

void SetOperands(const planner::Chip& chip, const Launch& launch, const Operands& described,
                 Operand* operands) {
  for (size_t i = 0; i < described.size(); ++i) {
    if (!described[i]) continue;
    if (const double* value = std::get_if<double>(&*described[i])) {
      operands[i] = {Operand::Kind::kScalar, NPU_OPS_FLOAT32, nullptr, *value, {}};
      continue;
    }
    const auto& [dtype, address, strides] = std::get<1>(*described[i]);
    if (std::ssize(strides) != launch.rank) throw py::value_error("each axis needs a stride");
    if (!planner::Supports(chip, *launch.kernel, NpuOpsDType(dtype))) {
      throw py::value_error("the chip has no arithmetic for the dtype");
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

py::dict Describe(const planner::Layout& step) {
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
                  const Operands& inputs, const Operands& outputs, const planner::Chip& chip,
                  bool has_values) {
  if (sizes.empty() || sizes.size() > kMaxRank || std::ranges::min(sizes) < 1 || chip.cores < 1 ||
      std::ssize(inputs) != kernel.inputs || std::ssize(outputs) != kernel.outputs) {
    throw py::value_error(std::string("that is no launch of ") + kernel.name);
  }
  Launch launch(kernel);
  launch.result_type = NpuOpsDType(format);
  launch.rank = sizes.size();
  std::ranges::copy(sizes, launch.sizes);
  SetOperands(chip, launch, inputs, launch.inputs.begin());
  SetOperands(chip, launch, outputs, launch.outputs.begin());
  Simplify(launch);
  const auto outcome = checked::Run(launch, {chip, checked::Configured().rounding, has_values});
  const Cost& cost = outcome.cost;
  py::list steps;
  for (const planner::Layout& step : outcome.steps) steps.append(Describe(step));
  return py::dict(
      py::arg("steps") = steps, py::arg("workspace_bytes") = outcome.workspace_bytes,
      py::arg("bytes_read") = cost.bytes_read, py::arg("bytes_written") = cost.bytes_written,
      py::arg("vector_cycles") = cost.vector_cycles, py::arg("copy_sizes") = cost.copy_sizes,
      py::arg("core_bytes") = cost.core_bytes, py::arg("core_cycles") = cost.core_cycles);
}

}  // namespace

void BindChecked(py::module_& module) {
  using planner::Chip;
  py::class_<Chip>(module, "Chip")
      .def_readonly("name", &Chip::name)
      .def_readonly("architecture", &Chip::architecture)
      .def_readonly("cores", &Chip::cores)
      .def_readonly("hertz", &Chip::hertz)
      .def_readonly("buffer_bytes", &Chip::buffer_bytes)
      .def_readonly("bytes_per_second", &Chip::bytes_per_second)
      .def("with_cores", &Chip::WithCores);
  module.def("chips", [] { return std::vector(planner::Chips().begin(), planner::Chips().end()); });
  module.def("find_chip", planner::FindChip, py::return_value_policy::reference);
  module.def("use_checked_backend",
             [] { Install(std::make_unique<Device>(), checked::MakeBackend()); });
  module.def("configure_checker", [](int chip, int rounding) {
    checked::Configure(planner::Chips()[chip], checked::Rounding(rounding));
  });
  module.def("simulate", Simulate);
  module.def("device_source", planner::Source);
}

}  // namespace npu_ops::python
