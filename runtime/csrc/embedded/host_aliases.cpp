#include "embedded/host_aliases.h"

#include "embedded/device.h"

namespace npu_ops::embedded {
namespace {

constexpr c10::DispatchKeySet kLazyBits({c10::DispatchKey::Conjugate, c10::DispatchKey::Negative,
                                         c10::DispatchKey::ZeroTensor});

void CopyGeometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

at::Tensor ViewOn(c10::Storage storage, c10::DispatchKey backend, const at::Tensor& like) {
  const auto keys = c10::DispatchKeySet(backend) | (like.key_set() & kLazyBits);
  at::Tensor view =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  CopyGeometry(like, view);
  return view;
}

void ReleaseOwner(void* owner) {
  c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner));
}

const void* Identity(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
const void* Identity(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

}  // namespace

template <typename T>
auto HostAliases::Pairs<T>::Find(const T& side) const -> const Pair* {
  const auto found = positions_.find(Identity(side));
  return found == positions_.end() ? nullptr : &pairs_[found->second];
}

template <typename T>
auto HostAliases::Pairs<T>::Add(T npu, T host) -> const Pair& {
  if (pairs_.empty()) positions_.reserve(8);
  positions_[Identity(npu)] = pairs_.size();
  positions_[Identity(host)] = pairs_.size();
  return pairs_.emplace_back(Pair{std::move(npu), std::move(host)});
}

c10::Storage HostAliases::ToHost(const c10::Storage& npu) {
  if (const auto* pair = storages_.Find(npu)) return pair->host;
  void* const data = npu.mutable_data();
  c10::DataPtr shared(data, c10::Storage(npu).unsafeReleaseStorageImpl(), ReleaseOwner, c10::kCPU);
  c10::Storage host(c10::Storage::use_byte_size_t(), npu.nbytes(), std::move(shared),
                    AliasAllocator(), npu.resizable());
  return storages_.Add(npu, host).host;
}

c10::Storage HostAliases::ToDevice(const c10::Storage& host) {
  if (const auto* pair = storages_.Find(host)) return pair->npu;
  const size_t bytes = host.nbytes();
  c10::Storage npu(c10::Storage::use_byte_size_t(), bytes, Adopt(host), DeviceAllocator(),
                   /*resizable=*/true);
  return storages_.Add(npu, host).npu;
}

at::Tensor HostAliases::ToHost(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_privateuseone()) return tensor;
  if (const auto* pair = tensors_.Find(tensor)) return pair->host;
  at::Tensor host = ViewOn(ToHost(tensor.storage()), c10::DispatchKey::CPU, tensor);
  return tensors_.Add(tensor, host).host;
}

void HostAliases::WriteBack() {
  for (const auto& [npu, host] : storages_) {
    if (host.data() == npu.data()) continue;
    const size_t bytes = host.nbytes();
    npu.set_data_ptr_noswap(Adopt(host));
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
    if (host.is_conj() != npu.is_conj()) impl->_set_conj(host.is_conj());
    if (host.is_neg() != npu.is_neg()) impl->_set_neg(host.is_neg());
  }
}

at::Tensor HostAliases::ToDevice(const at::Tensor& host) {
  if (!host.defined() || !host.is_cpu()) return host;
  if (const auto* pair = tensors_.Find(host)) return pair->npu;
  TORCH_CHECK_NOT_IMPLEMENTED(
      host.layout() == c10::kStrided && !host.is_quantized() && !host.is_nested(),
      "The embedded npu device holds dense tensors only, not sparse, quantized or nested ones. "
      "Move the operands to the CPU first.");
  return ViewOn(ToDevice(host.storage()), c10::DispatchKey::PrivateUse1, host);
}

}  // namespace npu_ops::embedded
