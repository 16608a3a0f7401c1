// What npu_ops._ops needs to load an op and register it.
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge/op.h"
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

Op* MakeOp(const Kernel* forward, const Kernel* backward, bool promotes_integers, bool saves_result,
           std::string node_name, py::function formula) {
  // The reference is never dropped, so nothing needs the interpreter at exit.
  const auto call = [function = formula.release()](const at::Tensor& grad, const Tensors& saved,
                                                   uint32_t wanted) {
    const py::gil_scoped_acquire gil;
    return FromPython(function(grad, ToPython(saved), wanted));
  };
  return new Op{forward, backward, promotes_integers, saves_result, std::move(node_name), call};
}

void Register(const Op& op, const std::string& name, const std::string& overload) {
  if (op.forward->fills) return RegisterFill(op, name, overload);
  RegisterElementwise(op, name, overload);
  if (op.backward) RegisterAutograd(op, name, overload);
}

py::object BackwardFromPython(const Op& op, const at::Tensor& grad, const py::sequence& saved,
                              uint32_t wanted) {
  const Tensors operands = FromPython(saved);
  std::optional<Tensors> gradients;
  {
    const py::gil_scoped_release unlocked;
    gradients = TryBackwardKernel(op, grad, operands, wanted);
  }
  return gradients ? py::object(ToPython(*gradients)) : py::none();
}

template <typename T>
using Immortal = py::class_<T, std::unique_ptr<T, py::nodelete>>;

}  // namespace

void BindOps(py::module_& module) {
  Immortal<Kernel>(module, "Kernel")
      .def_property_readonly("name", [](const Kernel& kernel) { return kernel.name; })
      .def_property_readonly("inputs", [](const Kernel& kernel) { return kernel.inputs; })
      .def_property_readonly("outputs", [](const Kernel& kernel) { return kernel.outputs; })
      .def_readonly("attributes", &Kernel::attributes)
      .def_property_readonly("fills", [](const Kernel& kernel) { return kernel.fills; });
  Immortal<Op>(module, "Op")
      .def(py::init(&MakeOp))
      .def("register", Register)
      .def("backward", BackwardFromPython);
  module.def("load_kernels", LoadKernels, py::return_value_policy::reference);
  module.def("disable", Disable);
  module.def("enable", Enable);
}

}  // namespace npu_ops::python
