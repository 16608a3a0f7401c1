#include "torch/module.h"

#include <pybind11/stl.h>

#include <vector>

#include "launch/trace.h"

namespace npu_ops {
namespace {

namespace py = pybind11;

auto& Parts() {
  static std::vector<void (*)(py::module_&)> parts;
  return parts;
}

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

void BindTrace(py::module_& module) {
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

}  // namespace

ModulePart::ModulePart(void (*bind)(py::module_&)) { Parts().push_back(bind); }

}  // namespace npu_ops

PYBIND11_MODULE(_core, module) {
  npu_ops::BindTrace(module);
  for (const auto bind : npu_ops::Parts()) bind(module);
}
