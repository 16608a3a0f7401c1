// What npu_ops._ops needs to load an op and register it.
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge/node.h"
#include "launch/library.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

py::list ToPython(const Tensors& tensors) {
  py::list list;
  for (const at::Tensor& tensor : tensors) list.append(tensor);  // undefined becomes None
  return list;
}

Tensors FromPython(const py::handle& sequence) {
  Tensors tensors;
  for (const py::handle item : sequence) {
    tensors.push_back(item.is_none() ? at::Tensor() : item.cast<at::Tensor>());
  }
  return tensors;
}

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
                             ToPython(request.saved), targets, attributes, request.result));
}

template <typename T>
T Field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

// Takes an npu_ops._ops.description.Description. The functions' references are never dropped, so
// nothing needs the interpreter at exit.
const Op* RegisterOp(py::handle description, std::optional<py::function> formulas,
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
  return op;
}

bool LaunchBackward(const Op& op, at::ScalarType result_type, const py::sequence& inputs,
                    const py::sequence& gradients, const std::vector<double>& attributes) {
  const Tensors read = FromPython(inputs), written = FromPython(gradients);
  const py::gil_scoped_release unlocked;
  return TryBackwardKernel(op, result_type, read, written, attributes);
}

// The type that a result's `grad_fn` has in Python.
py::handle MakeNodeType() {
  static PyTypeObject type;
  torch::autograd::_initFunctionPyTypeObject(type, "NpuOpsBackward", nullptr, nullptr);
  torch::autograd::registerCppFunction(typeid(BackwardNode), &type);
  return reinterpret_cast<PyObject*>(&type);
}

template <typename T>
using Immortal = py::class_<T, std::unique_ptr<T, py::nodelete>>;

}  // namespace

void BindOps(py::module_& module) {
  Immortal<Kernel>(module, "Kernel")
      .def_readonly("name", &Kernel::name)
      .def_readonly("type_name", &Kernel::type_name)
      .def_readonly("source", &Kernel::source)
      .def_readonly("inputs", &Kernel::inputs)
      .def_readonly("outputs", &Kernel::outputs)
      .def_readonly("attributes", &Kernel::attributes)
      .def_readonly("fills", &Kernel::fills);
  Immortal<Op>(module, "Op").def("launch_backward", LaunchBackward);
  module.attr("BackwardNode") = MakeNodeType();
  module.def("load_kernels", LoadKernels, py::return_value_policy::reference);
  module.def("register_op", RegisterOp, py::return_value_policy::reference);
  module.def("disable", Disable);
  module.def("enable", Enable);
}

}  // namespace npu_ops::python
