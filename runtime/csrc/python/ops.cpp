// What npu_ops._ops needs to register an op.
#include <pybind11/stl.h>

#include "bridge/node.h"
#include "python/conversions.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

// Passes the fields of npu_ops._ops.gradients.Request.
Tensors CallFormulas(py::handle formulas, const GradientRequest& request) {
  const py::gil_scoped_acquire gil;
  py::list targets, attributes;
  for (const auto& target : request.targets) {
    if (target) {
      const std::vector<c10::SymInt> sizes(target->sizes.begin(), target->sizes.end());
      targets.append(py::make_tuple(sizes, target->type));
    } else {
      targets.append(py::none());
    }
  }
  for (const double value : request.attributes) attributes.append(value);
  return FromPython(formulas(request.result_type, ToPython(request.upstream),
                             ToPython(request.saved), targets, attributes));
}

template <typename T>
T Field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

// Takes an npu_ops._ops.description.Description. The functions' references are never dropped, so
// nothing needs the interpreter at exit.
void RegisterOp(py::handle description, std::optional<py::function> formulas,
                py::function compiling) {
  auto* op = new Op{
      .forward = Field<const Kernel*>(description, "forward"),
      .backward = Field<const Kernel*>(description, "backward"),
      .results = Field<std::vector<std::optional<at::ScalarType>>>(description, "results"),
      .custom = Field<bool>(description, "custom"),
      .promotes_integers = Field<bool>(description, "promotes_integers"),
      .rounds_operands = Field<bool>(description, "rounds_operands"),
      .keeps_strides = Field<bool>(description, "keeps_strides"),
      .saves_result = Field<bool>(description, "saves_result"),
      .recovers = Field<bool>(description, "recovers"),
      .rehearses = Field<bool>(description, "rehearses"),
      .formulas = {},
      .compiling =
          [function = compiling.release()] {
            const py::gil_scoped_acquire gil;
            return function().cast<bool>();
          },
  };
  if (formulas) op->formulas = std::bind_front(CallFormulas, formulas->release());
  std::vector<Form> forms;
  for (const py::handle form : description.attr("forms")) {
    const py::object schema = form.attr("schema");
    forms.push_back(
        {Field<std::string>(schema, "name"), Field<std::string>(schema, "overload_name"),
         Field<std::string>(form, "node_name"), Field<std::vector<int>>(form, "operands"),
         Field<std::vector<int>>(form, "attributes"), Field<std::vector<int>>(form, "options")});
  }
  Register(*op, forms);
}

}  // namespace

void BindOps(py::module_& module) {
  module.attr("BackwardNode") = MakeNodeType<BackwardNode>("NpuOpsBackward");
  module.def("register_op", RegisterOp);
  module.def("disable", Disable);
  module.def("enable", Enable);
}

}  // namespace npu_ops::python
