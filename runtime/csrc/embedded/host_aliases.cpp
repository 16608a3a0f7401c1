#include "embedded/host_aliases.h"

#include <ATen/NestedTensorImpl.h>
#include <c10/core/CPUAllocator.h>

#include "embedded/device.h"

namespace npu_ops::embedded {
namespace {

at::Tensor ViewOn(c10::Storage storage, c10::DispatchKey backend, const at::Tensor& like) {
  const auto keys = c10::DispatchKeySet(backend) | (like.key_set() & kLazyBits);
  at::Tensor view =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  CopyGeometry(like, view);
  return view;
}

// A nested tensor like `nested`, whose buffer is `map` of that one's.
template <typename Map>
at::Tensor MapNested(const at::Tensor& nested, const Map& map) {
  const auto* impl = at::native::get_nested_tensor_impl(nested);
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      map(impl->get_unsafe_storage_as_tensor()), impl->get_nested_sizes(),
      impl->get_nested_strides(), impl->get_storage_offsets());
}

bool IsDense(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_quantized() && !tensor.is_nested();
}

void ReleaseOwner(void* owner) {
  c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner));
}

const void* Identity(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
const void* Identity(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

}  // namespace

void CopyGeometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

c10::DataPtr SharedMemoryOf(const c10::Storage& npu) {
  void* const data = npu.mutable_data();
  return {data, c10::Storage(npu).unsafeReleaseStorageImpl(), ReleaseOwner, c10::kCPU};
}

template <typename T>
auto HostAliases::Pairs<T>::Find(const T& side) const -> const Pair* {
  const void* const wanted = Identity(side);
  for (size_t i = 0; i < std::min(pairs_.size(), kFew); ++i) {
    if (Identity(pairs_[i].npu) == wanted || Identity(pairs_[i].host) == wanted) return &pairs_[i];
  }
  if (!positions_) return nullptr;
  const auto found = positions_->find(wanted);
  return found == positions_->end() ? nullptr : &pairs_[found->second];
}

template <typename T>
auto HostAliases::Pairs<T>::Add(T npu, T host) -> const Pair& {
  if (pairs_.size() >= kFew) {
    if (!positions_) positions_ = std::make_unique<ska::flat_hash_map<const void*, size_t>>();
    (*positions_)[Identity(npu)] = pairs_.size();
    (*positions_)[Identity(host)] = pairs_.size();
  }
  return pairs_.emplace_back(Pair{std::move(npu), std::move(host)});
}

c10::Storage HostAliases::ToHost(const c10::Storage& npu) {
  if (const auto* pair = storages_.Find(npu)) return pair->host;
  c10::Storage host(c10::Storage::use_byte_size_t(), npu.nbytes(), SharedMemoryOf(npu),
                    AliasAllocator(), npu.resizable());
  return storages_.Add(npu, std::move(host)).host;
}

c10::Storage HostAliases::ToDevice(const c10::Storage& host) {
  if (const auto* pair = storages_.Find(host)) return pair->npu;
  const size_t bytes = host.nbytes();
  c10::Storage npu(c10::Storage::use_byte_size_t(), bytes, Adopt(host, device_), DeviceAllocator(),
                   /*resizable=*/true);
  return storages_.Add(npu, host).npu;
}

at::Tensor HostAliases::ToHost(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_privateuseone()) return tensor;
  if (const auto* pair = tensors_.Find(tensor)) return pair->host;
  if (tensor.is_nested()) return MapNested(tensor, [&](const at::Tensor& t) { return ToHost(t); });
  at::Tensor host = ViewOn(ToHost(tensor.storage()), c10::DispatchKey::CPU, tensor);
  return tensors_.Add(tensor, std::move(host)).host;
}

void HostAliases::WriteBack() {
  for (const auto& [npu, host] : storages_) {
    if (host.data() == npu.data()) continue;
    const size_t bytes = host.nbytes();
    npu.set_data_ptr_noswap(Adopt(host, npu.device()));
    npu.set_nbytes(bytes);
  }
  for (const auto& [npu, host] : tensors_) {
    c10::TensorImpl* const impl = npu.unsafeGetTensorImpl();
    if (c10::Storage storage = ToDevice(host.storage()); !storage.is_alias_of(npu.storage())) {
      impl->set_storage_keep_dtype(std::move(storage));
    }
    if (host.sizes() != npu.sizes() || host.strides() != npu.strides() ||
        host.storage_offset() != npu.storage_offset()) {
      CopyGeometry(host, npu);
    }
    // A foreach op leaves it to the ops that it calls to count their writes.
    if (!host.is_inference() && host._version() != 0) impl->bump_version();
    if (host.is_conj() != npu.is_conj()) impl->_set_conj(host.is_conj());
    if (host.is_neg() != npu.is_neg()) impl->_set_neg(host.is_neg());
  }
}

at::Tensor HostAliases::ToDevice(const at::Tensor& host) {
  if (!host.defined() || !host.is_cpu()) return host;
  if (const auto* pair = tensors_.Find(host)) return pair->npu;
  if (host.is_nested()) return MapNested(host, [&](const at::Tensor& t) { return ToDevice(t); });
  TORCH_CHECK_NOT_IMPLEMENTED(
      IsDense(host),
      "The embedded npu device holds dense tensors only, not sparse or quantized ones. "
      "Move the operands to the CPU first.");
  return ViewOn(ToDevice(host.storage()), c10::DispatchKey::PrivateUse1, host);
}

at::Tensor HostAliases::MoveToDevice(at::Tensor host) {
  c10::TensorImpl* const impl = host.unsafeGetTensorImpl();
  const bool alone = host.defined() && host.is_cpu() && host.use_count() == 1 && IsDense(host) &&
                     impl->autograd_meta() == nullptr && !impl->is_wrapped_number() &&
                     !impl->is_python_dispatch() && host.storage().unique() &&
                     (host.is_inference() || host._version() == 0) &&
                     host.storage().allocator() == c10::GetCPUAllocator();
  if (!alone) return ToDevice(host);
  Relabel(host.storage(), device_);
  impl->_change_backend_component_keys(device_);
  impl->set_storage_keep_dtype(host.storage());  // which is where a tensor learns its device
  return host;
}

}  // namespace npu_ops::embedded
