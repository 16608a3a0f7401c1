// The device's own kernels: allocation, copies, views and resizing. None of them is a fallback.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>

#include "embedded/device.h"
#include "embedded/host_aliases.h"
#include "embedded/library.h"
#include "embedded/work.h"
#include "launch/tally.h"

namespace npu_ops::embedded {
namespace {

using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

// The device that a factory's options name.
c10::DeviceIndex Target(optional<c10::Device> device, optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return device ? device->index() : -1;
}

at::Tensor Empty(c10::IntArrayRef size, optional<c10::ScalarType> dtype, optional<c10::Layout>,
                 optional<c10::Device> device, optional<bool> pin_memory,
                 optional<c10::MemoryFormat> format) {
  const OnDevice on_device(Target(device, pin_memory));
  return at::detail::empty_generic(size, DeviceAllocator(), kKeys, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor EmptyStrided(c10::IntArrayRef size, c10::IntArrayRef stride,
                        optional<c10::ScalarType> dtype, optional<c10::Layout>,
                        optional<c10::Device> device, optional<bool> pin_memory) {
  const OnDevice on_device(Target(device, pin_memory));
  return at::detail::empty_strided_generic(size, stride, DeviceAllocator(), kKeys,
                                           c10::dtype_or_default(dtype));
}

// Forward-mode autograd's zeros, which have no memory.
at::Tensor ZeroTensor(c10::IntArrayRef size, optional<c10::ScalarType> dtype, optional<c10::Layout>,
                      optional<c10::Device> device, optional<bool> pin_memory) {
  const OnDevice on_device(Target(device, pin_memory));
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(c10::dtype_or_default(dtype));
  at::detail::check_size_nonnegative(size);
  c10::Storage nothing(c10::Storage::use_byte_size_t(),
                       at::detail::computeStorageNbytesContiguous(size, type.itemsize()),
                       c10::DataPtr(nullptr, Npu()));
  at::Tensor zeros = at::detail::make_tensor<c10::TensorImpl>(
      std::move(nothing), kKeys.add(c10::DispatchKey::ZeroTensor), type);
  zeros.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  return zeros;
}

at::Tensor& Copy(at::Tensor& self, const at::Tensor& source, bool /*non_blocking*/) {
  std::optional<Work> work;
  if (!IsUnwatched(self) || !IsUnwatched(source)) {
    static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
    work.emplace(op, std::vector<c10::IValue>{self, source});
  }
  TallyCopy();
  HostAliases aliases((self.is_privateuseone() ? self : source).device());
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  aliases.ToHost(self).copy_(aliases.ToHost(source));
  if (work) work->Finish({self});
  return self;
}

// torch's CPU code sets the new shape first. If the memory is then refused, the tensor must not be
// left larger than its storage.
template <typename Change>
void ReshapeOrRestore(const at::Tensor& self, const Change& change) {
  const OnDevice on_device(self.device().index());
  const c10::DimVector sizes(self.sizes());
  const c10::DimVector strides(self.strides());
  const int64_t offset = self.storage_offset();
  c10::Storage storage = self.storage();
  try {
    change();
  } catch (...) {
    self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
    self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    throw;
  }
}

const at::Tensor& Resize(const at::Tensor& self, c10::IntArrayRef size,
                         optional<c10::MemoryFormat> format) {
  ReshapeOrRestore(self, [&] { at::native::resize_(self, size, format); });
  return self;
}

at::Tensor& SetStorage(at::Tensor& self, c10::Storage storage, int64_t offset,
                       c10::IntArrayRef size, c10::IntArrayRef stride) {
  ReshapeOrRestore(self,
                   [&] { at::native::set_storage_cpu_(self, storage, offset, size, stride); });
  return self;
}

at::Tensor& SetEmpty(at::Tensor& self) {
  const OnDevice on_device(self.device().index());
  c10::Storage empty(c10::Storage::use_byte_size_t(), 0, DeviceAllocator(), /*resizable=*/true);
  return SetStorage(self, std::move(empty), 0, {0}, {});
}

// Copy-on-write needs an allocator that frees by address, so the copy is made at once.
at::Tensor LazyClone(const at::Tensor& self) { return self.clone(); }

// Whether `self.data = from` may work. torch says no between the CPU and a third-party device, and
// Module.to() then makes new parameters, which unties shared weights and strands an optimizer.
bool CanTakeData(const at::Tensor& self, const at::Tensor& from) {
  const auto is_dense = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) &&
           (tensor.is_cpu() || tensor.is_privateuseone());
  };
  return (is_dense(self) && is_dense(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

void RecordStream(at::Tensor&, c10::Stream) {}

}  // namespace

void RegisterTensorKernels() {
  torch::Library& aten = NewLibrary("aten", c10::DispatchKey::PrivateUse1);
  aten.impl("empty.memory_format", TORCH_FN(Empty));
  aten.impl("empty_strided", TORCH_FN(EmptyStrided));
  aten.impl("_efficientzerotensor", TORCH_FN(ZeroTensor));
  aten.impl("copy_", TORCH_FN(Copy));
  aten.impl("_lazy_clone", TORCH_FN(LazyClone));
  aten.impl("resize_", TORCH_FN(Resize));
  aten.impl("set_", TORCH_FN(SetEmpty));
  aten.impl("set_.source_Storage_storage_offset", TORCH_FN(SetStorage));
  aten.impl("record_stream", TORCH_FN(RecordStream));
  for (auto* library : {&aten, &NewLibrary("aten", c10::DispatchKey::AutogradPrivateUse1)}) {
    library->impl("_has_compatible_shallow_copy_type", TORCH_FN(CanTakeData));
  }

  // torch's own code for these serves any tensor whose memory the host can read.
  aten.impl("_local_scalar_dense", TORCH_FN(at::native::_local_scalar_dense_cpu));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  aten.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  aten.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
}

}  // namespace npu_ops::embedded
