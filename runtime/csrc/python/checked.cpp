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
        Operand::Kind::kTensor, NpuOpsDType(dtype), reinterpret_cast<void*>(address), 0, 1, {}};
    std::ranges::copy(strides, operands[i].strides);
  }
}

py::list Describe(const planner::Layout& step, int first, int count) {
  py::list described;
  for (int i = first; i < first + count; ++i) {
    const pipeline::Passage& passage = step.passages[i];
    const bool held = step.operands[i].route == pipeline::kHeld;
    const bool is_field = step.operands[i].route == pipeline::kField;
    const bool summed = step.View().SummedAxes(i) != 0;
    const bool folds = summed && step.sums[i - step.inputs].fold_table != pipeline::kNone;
    described.append(py::dict(
        py::arg("run") = step.runs[i], py::arg("summed") = summed,
        py::arg("seed") = passage.period.seed,
        py::arg("gathered") = is_field || (held && (passage.table != pipeline::kNone || folds)),
        py::arg("bypasses_l2") = step.operands[i].bypasses_l2 != 0));
  }
  return described;
}

py::dict Describe(const planner::Layout& step) {
  const pipeline::Tiling& tiling = step.tiling;
  const pipeline::Buffers& buffers = step.buffers;
  int64_t slabs = 1;
  for (int axis = 0; axis < tiling.rank; ++axis) slabs *= step.cuts[axis].count;
  py::list slab;
  for (int k = tiling.slab_rank - 1; k >= 0; --k) slab.append(tiling.axes[k].extent);
  return py::dict(py::arg("cores") = step.blocks, py::arg("slabs") = slabs, py::arg("slab") = slab,
                  py::arg("lanes") = tiling.lanes, py::arg("dense") = step.dense,
                  py::arg("tile") = buffers.tile, py::arg("only_sums") = buffers.only_sums != 0,
                  py::arg("queue_bytes") = 2 * (buffers.in_bytes + buffers.out_bytes),
                  py::arg("work_bytes") = buffers.work_bytes,
                  py::arg("inputs") = Describe(step, 0, step.inputs),
                  py::arg("outputs") = Describe(step, step.inputs, step.outputs));
}

py::dict Describe(const planner::rows::Layout& step) {
  using namespace pipeline::rows;
  const Header& header = step.header;
  int passes = 0;
  for (Pass pass{step.program.data()}; pass.words != step.program.data() + header.words;
       pass = {pass.End()}) {
    passes += pass.Condition() == kAlways;
  }
  const int32_t lines = header.extents[header.line_loop];
  return py::dict(py::arg("cores") = step.blocks, py::arg("rows") = header.extents[kBand],
                  py::arg("slab") = std::vector{lines, header.extents[header.width_loop]},
                  py::arg("lanes") = lines * header.pitch,
                  py::arg("across") = header.width_loop == kBand,
                  py::arg("pieces") = header.parts.size, py::arg("parts") = header.parts.count,
                  py::arg("passes") = passes, py::arg("keeps") = header.kept_pitch != 0,
                  py::arg("queue_bytes") = 2 * (header.in_bytes + header.out_bytes),
                  py::arg("work_bytes") = header.work_bytes);
}

const char* InstructionName(int opcode) {
  if (opcode == NPU_OPS_OP_ALL) return "All";
  if (opcode == NPU_OPS_OP_GET_VALUE) return "GetValue";
  return opcode == NPU_OPS_OP_WAIT_FLAG ? "WaitFlag" : planner::kRows[opcode].name;
}

py::dict Describe(const checked::Account& cost, const planner::Chip& chip) {
  std::map<std::string, std::pair<int64_t, int64_t>> instructions;
  for (size_t opcode = 0; opcode < cost.instructions.size(); ++opcode) {
    if (cost.instructions[opcode].count == 0) continue;
    auto& [count, cycles] = instructions[InstructionName(opcode)];
    count += cost.instructions[opcode].count;
    cycles += cost.instructions[opcode].cycles;
  }
  const checked::Account::Times& times = cost.times;
  return py::dict(
      py::arg("bytes_read") = cost.bytes_read, py::arg("bytes_written") = cost.bytes_written,
      py::arg("vector_cycles") = cost.vector_cycles, py::arg("copy_sizes") = cost.copy_sizes,
      py::arg("core_bytes") = cost.core_bytes, py::arg("core_cycles") = cost.core_cycles,
      py::arg("copy_cycles") = times.copies_past_l2, py::arg("seconds") = times.whole / chip.hertz,
      py::arg("seconds_past_l2") = times.past_l2 / chip.hertz,
      py::arg("memory_seconds") = times.copies * chip.cold_slowdown / chip.hertz,
      py::arg("vector_seconds") = times.vector / chip.hertz,
      py::arg("scalar_seconds") = times.scalar / chip.hertz,
      py::arg("compute_seconds") = times.units / chip.hertz,
      py::arg("instructions") = instructions);
}

// The axes past those of one step are each a loop over steps, which are all planned before any
// runs.
void RequireFewSteps(const Launch& launch) {
  constexpr int64_t kMostSteps = 256;
  int64_t steps = 1;
  for (int axis = pipeline::kMaxAxes; axis < launch.rank; ++axis) {
    if ((steps *= launch.sizes[axis]) <= kMostSteps) continue;
    throw py::value_error(
        "the call has " + std::to_string(launch.rank) +
        " axes that do not merge, and would take more than the model's limit of " +
        std::to_string(kMostSteps) + " steps.");
  }
}

void RequireRows(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  if (!kernel.reduces_rows() && launch.row_axes == 0) return;
  const auto fits = [&](const Operand& operand, bool per_row) {
    for (int axis = 0; per_row && operand.is_tensor() && axis < launch.row_axes; ++axis) {
      if (operand.strides[axis] != 0 && launch.sizes[axis] > 1) return false;
    }
    return operand.present();
  };
  bool is_sound =
      kernel.reduces_rows() && launch.row_axes <= launch.rank && launch.row_length() > 1;
  for (int i = 0; is_sound && i < kernel.inputs; ++i)
    is_sound = fits(launch.inputs[i], kernel.IsPerRow(i));
  for (int i = 0; is_sound && i < kernel.outputs; ++i) {
    is_sound =
        launch.outputs[i].is_tensor() && fits(launch.outputs[i], kernel.row_outputs >> i & 1);
  }
  if (!is_sound) throw py::value_error(std::string("those are no rows of ") + kernel.name);
}

// Axes are innermost first. With `most_work`, it refuses a launch that would take long to model.
py::dict Simulate(const Kernel& kernel, int result_type, const std::vector<int64_t>& sizes,
                  const Operands& inputs, const Operands& outputs,
                  const std::vector<double>& attributes, const planner::Chip& chip, bool has_values,
                  bool ordinary_data, std::optional<int64_t> most_work, int row_axes) {
  if (sizes.empty() || sizes.size() > kMaxRank || std::ranges::min(sizes) < 1 || chip.cores < 1 ||
      std::ssize(inputs) != kernel.inputs || std::ssize(outputs) != kernel.outputs) {
    throw py::value_error(std::string("that is no launch of ") + kernel.name);
  }
  Launch launch(kernel);
  launch.result_type = NpuOpsDType(result_type);
  launch.rank = sizes.size();
  std::ranges::copy(sizes, launch.sizes);
  SetOperands(chip, launch, inputs, launch.inputs.begin());
  SetOperands(chip, launch, outputs, launch.outputs.begin());
  launch.row_axes = row_axes;
  RequireRows(launch);
  Simplify(launch);
  std::ranges::fill(launch.attributes, 1);  // for any not given, as in the check at first use
  std::copy_n(attributes.begin(), std::min<size_t>(attributes.size(), kernel.attributes),
              launch.attributes.begin());
  if (most_work) RequireFewSteps(launch);
  const auto on_progress = [&](int64_t work) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!most_work || work <= *most_work) return;
    throw py::value_error("the call would take more than the model's limit of " +
                          std::to_string(*most_work / 1'000'000) +
                          " million instructions and lines of copies. Shorten its outermost axis: "
                          "the time is in proportion.");
  };
  const auto outcome = checked::Run(
      launch, {chip, checked::Configured().rounding, has_values, ordinary_data, on_progress});
  py::list steps;
  for (const planner::AnyLayout& step : outcome.steps) {
    steps.append(std::visit([](const auto& layout) { return Describe(layout); }, step));
  }
  py::dict fields = Describe(outcome.cost, chip);
  fields["steps"] = steps;
  fields["workspace_bytes"] = outcome.workspace_bytes;
  return fields;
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
      .def_readonly("l2_bytes", &Chip::l2_bytes)
      .def_readonly("launch_seconds", &Chip::launch_seconds)
      .def("stock_seconds", planner::StockSeconds)
      .def("with_cores", &Chip::WithCores);
  module.def("chips", [] { return std::vector(planner::Chips().begin(), planner::Chips().end()); });
  module.def("find_chip", planner::FindChip, py::return_value_policy::reference);
  module.def("use_checked_backend",
             [] { Install(std::make_unique<Device>(), checked::MakeBackend()); });
  module.def("configure_checker", [](int chip, int rounding) {
    checked::Configure(planner::Chips()[chip], checked::Rounding(rounding));
  });
  module.def("simulate", Simulate);
  module.def("price_program", [](uintptr_t program, uintptr_t arguments, const Chip& chip) {
    return Describe(checked::Price(reinterpret_cast<NpuOpsBlock>(program),
                                   reinterpret_cast<const void*>(arguments), chip),
                    chip);
  });
  module.def("device_source", planner::Source);
}

}  // namespace npu_ops::python
