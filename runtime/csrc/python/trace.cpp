// What npu_ops._trace and npu_ops._launch_times need.
#include <pybind11/stl.h>

#include "backends/checked/run.h"
#include "bridge/device.h"
#include "bridge/stock.h"
#include "launch/tally.h"
#include "launch/trace.h"
#include "planner/plan.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

py::dict Describe(const LaunchRecord& launch) {
  py::dict fields(py::arg("kernel") = launch.kernel);
  if (const auto& cost = launch.cost) {
    fields["bytes_read"] = cost->bytes_read;
    fields["bytes_written"] = cost->bytes_written;
    fields["vector_cycles"] = cost->vector_cycles;
    fields["copy_sizes"] = cost->copy_sizes;
    fields["core_bytes"] = cost->core_bytes;
    fields["core_cycles"] = cost->core_cycles;
  }
  return fields;
}

template <typename Operands>
int64_t BytesOf(const Launch& launch, const Operands& operands) {
  int64_t bytes = 0;
  for (const Operand& operand : operands) bytes += DistinctBytes(launch, operand);
  return bytes;
}

// Equal for two launches that differ only in their addresses and values.
py::bytes FormOf(const Launch& launch) {
  std::vector<int64_t> fields = {reinterpret_cast<intptr_t>(launch.kernel), launch.result_type,
                                 launch.rank, launch.row_axes};
  fields.insert(fields.end(), launch.sizes, launch.sizes + launch.rank);
  const auto add = [&](const Operand& operand) {
    fields.push_back(int64_t(operand.kind));
    if (!operand.is_tensor()) return;
    fields.push_back(operand.dtype);
    fields.insert(fields.end(), operand.strides, operand.strides + launch.rank);
  };
  std::ranges::for_each(launch.inputs, add);
  std::ranges::for_each(launch.outputs, add);
  return {reinterpret_cast<const char*>(fields.data()), fields.size() * sizeof(int64_t)};
}

// The modelled time of `launch` on `kernel`, a build of its own kernel that has the card's program.
// There is none if the chip lacks one of its dtypes.
std::optional<double> ModelledSeconds(Launch launch, const Kernel& kernel,
                                      const planner::Chip& chip) {
  launch.kernel = &kernel;
  bool supported = planner::Supports(chip, kernel, launch.result_type);
  intptr_t count = 0;
  const auto place = [&](Operand& operand) {
    if (!operand.is_tensor()) return;
    supported = supported && planner::Supports(chip, kernel, operand.dtype);
    operand.data = reinterpret_cast<void*>(++count << 48);  // aligned, as a card's blocks are
  };
  std::ranges::for_each(launch.inputs, place);
  std::ranges::for_each(launch.outputs, place);
  if (!supported) return std::nullopt;
  const py::gil_scoped_release unlocked;
  return checked::Run(launch, {.chip = chip, .has_values = false}).cost.times.whole / chip.hertz;
}

void BindLaunches(py::module_& module) {
  constexpr auto kBorrowed = py::return_value_policy::reference;
  py::class_<Launch>(module, "WatchedLaunch")
      .def_property_readonly(
          "kernel", [](const Launch& launch) { return launch.kernel; }, kBorrowed)
      .def_property_readonly("form", FormOf)
      .def_property_readonly("bytes_read", [](const Launch& l) { return BytesOf(l, l.inputs); })
      .def_property_readonly("bytes_written", [](const Launch& l) { return BytesOf(l, l.outputs); })
      .def("seconds", ModelledSeconds);
  // The function's reference is never dropped, so nothing needs the interpreter at exit.
  module.def("watch_launches", [](py::function function) {
    WatchLaunches([look = function.release()](const Launch& launch) {
      if (!Py_IsInitialized()) return;
      const py::gil_scoped_acquire gil;
      look(Launch(launch));
    });
  });
}

}  // namespace

void BindTrace(py::module_& module) {
  BindLaunches(module);
  module.def("open_tally", OpenTally);
  module.def("trace_refusal", TraceRefusal);
  module.def("trace_fallback",
             py::overload_cast<const std::string&, std::string_view>(TraceFallback));
  py::class_<Trace>(module, "Trace")
      .def(py::init())
      .def("close", &Trace::Close)
      .def("launches",
           [](const Trace& trace) {
             py::list launches;
             for (const auto& launch : trace.Snapshot().launches) launches.append(Describe(launch));
             return launches;
           })
      .def("fallbacks", [](const Trace& trace) { return trace.Snapshot().fallbacks; })
      .def("refusals", [](const Trace& trace) { return trace.Snapshot().refusals; });
}

}  // namespace npu_ops::python
