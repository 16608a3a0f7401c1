// Between the bridge's tensors and nodes, and Python's.
#pragma once

#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge/op.h"

namespace npu_ops::python {

// An undefined tensor is None.
inline pybind11::list ToPython(c10::ArrayRef<at::Tensor> tensors) {
  pybind11::list list;
  for (const at::Tensor& tensor : tensors) list.append(tensor);
  return list;
}

// A tuple or a list, read in place.
template <typename List, typename Convert>
List Collect(pybind11::handle sequence, Convert convert) {
  TORCH_CHECK_TYPE(PyTuple_Check(sequence.ptr()) || PyList_Check(sequence.ptr()),
                   "npu_ops: expected a tuple or a list, and not ",
                   Py_TYPE(sequence.ptr())->tp_name);
  List list;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
    list.push_back(convert(PySequence_Fast_GET_ITEM(sequence.ptr(), i)));
    if (PyErr_Occurred()) throw pybind11::error_already_set();
  }
  return list;
}

inline Tensors FromPython(pybind11::handle sequence) {
  return Collect<Tensors>(sequence, [](pybind11::handle item) {
    return item.is_none() ? at::Tensor() : item.cast<at::Tensor>();
  });
}

inline at::DimVector Integers(pybind11::handle sequence) {
  return Collect<at::DimVector>(sequence, PyLong_AsLongLong);
}

// The type that a result's `grad_fn` has in Python.
template <typename Node>
pybind11::handle MakeNodeType(const char* name) {
  static PyTypeObject type;
  torch::autograd::_initFunctionPyTypeObject(type, name, nullptr, nullptr);
  torch::autograd::registerCppFunction(typeid(Node), &type);
  return reinterpret_cast<PyObject*>(&type);
}

}  // namespace npu_ops::python
