// What npu_ops._trace needs.
#include <pybind11/stl.h>

#include "bridge/stock.h"
#include "launch/tally.h"
#include "launch/trace.h"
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

}  // namespace

void BindTrace(py::module_& module) {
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
