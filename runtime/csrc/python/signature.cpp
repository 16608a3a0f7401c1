// What a fused function's call depends on, read in one pass because every call pays for it.
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "bridge/device.h"
#include "bridge/gradients.h"
#include "bridge/operands.h"
#include "bridge/overlap.h"
#include "bridge/stock.h"
#include "python/conversions.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

constexpr char kSpecialReason[] = "a subclass, a transform or a mode has to see its ops";

// Sizes of 0 and 1, and the order of the strides, decide what torch does without any guard.
void AddTensor(const at::Tensor& tensor, std::string& key, at::DimVector& sizes) {
  const bool contiguous = tensor.is_contiguous();
  key += {char(tensor.scalar_type()), char(tensor.device().type()), char(tensor.device().index()),
          char(tensor.dim()),
          char(tensor.requires_grad() | tensor.is_inference() << 1 | contiguous << 2)};
  for (const int64_t size : tensor.sizes()) key += char(std::min<int64_t>(size, 2));
  sizes.append(tensor.sizes().begin(), tensor.sizes().end());
  if (contiguous) return;
  for (const int64_t stride : tensor.strides()) {
    const auto smaller = [&](int64_t other) { return other < stride; };
    key += char(stride < 2 ? stride : 2 + std::ranges::count_if(tensor.strides(), smaller));
  }
  sizes.append(tensor.strides().begin(), tensor.strides().end());
}

// A key, and each tensor's sizes, followed by its strides unless it is contiguous. Or None for a
// call that the plain function must serve, and the reason if its tensors are on an npu. Meta
// tensors may stand for npu ones, in a trace that will not be run.
py::tuple Signature(const py::tuple& values, bool meta_is_npu) {
  constexpr auto kNpu = c10::kPrivateUse1;
  std::string key = {char(at::GradMode::is_enabled()), char(c10::InferenceMode::is_enabled()),
                     char(at::autocast::is_autocast_enabled(kNpu)),
                     char(at::autocast::get_autocast_dtype(kNpu)),
                     char(c10::get_default_dtype_as_scalartype())};
  at::DimVector sizes;
  bool has_tensor = false, on_npu = false;
  bool special = InsideTransform() || c10::impl::dispatch_mode_enabled() ||
                 c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer);
  PyObject** const items = PySequence_Fast_ITEMS(values.ptr());
  for (size_t i = 0; i < values.size(); ++i) {
    PyObject* const value = items[i];
    if (PyFloat_Check(value)) {
      key += 'f';
    } else if (THPVariable_Check(value)) {
      const at::Tensor& tensor = THPVariable_Unpack(value);
      has_tensor = true;
      const bool stands_in = meta_is_npu && tensor.is_meta();
      on_npu |= tensor.is_privateuseone() || stands_in;
      special = special || !THPVariable_CheckExact(value) || !(stands_in || IsOrdinary(tensor)) ||
                tensor.layout() != at::kStrided || tensor.is_neg() || tensor.is_conj();
      if (special) continue;
      key += {'t', char(std::find(items, items + i, value) - items)};
      AddTensor(tensor, key, sizes);
    } else {
      key += 'o';
      static PyObject* const hook = PyUnicode_InternFromString("__torch_function__");
      special = special || _PyType_Lookup(Py_TYPE(value), hook) != nullptr;
    }
  }
  if (!HasDevice() || (has_tensor && !on_npu)) return py::make_tuple(py::none(), py::none());
  if (special || IsDisabled()) {
    return py::make_tuple(py::none(), !on_npu   ? nullptr
                                      : special ? kSpecialReason
                                                : kDisabledReason);
  }
  py::tuple numbers(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    PyTuple_SET_ITEM(numbers.ptr(), i, PyLong_FromLongLong(sizes[i]));
  }
  return py::make_tuple(py::bytes(key), numbers);
}

// Whether a launch can overwrite `written` while it reads `all`, which includes them.
bool MayOverwrite(py::handle written, py::handle all) {
  const Tensors tensors = FromPython(all);
  for (const at::Tensor& out : FromPython(written)) {
    const auto shares = [&](const at::Tensor& other) {
      return !other.is_same(out) && MayShareElements(other, out);
    };
    if (!CurrentDevice().IsPlain(out) || MayOverlapItself(out) || !IsInsideStorage(out) ||
        std::ranges::any_of(tensors, shares)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void BindSignature(py::module_& module) {
  module.def("signature", Signature, py::arg(), py::arg() = false);
  module.def("may_overwrite", MayOverwrite);
}

}  // namespace npu_ops::python
