// Every difference in C++ between the torch versions that we support. Code elsewhere is written
// for the newest, and takes from here whatever an older one lacks or spells in another way.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/version.h>

#include <memory>
#include <utility>

// For this header alone.
#define NPU_OPS_TORCH_SINCE(minor) (TORCH_VERSION_MINOR >= (minor))

#if !NPU_OPS_TORCH_SINCE(13)
#include <ATen/NamedTensorUtils.h>
#endif

// c10::DeviceCapability, and the guard's method that returns it.
#define NPU_OPS_TORCH_HAS_DEVICE_CAPABILITY (TORCH_VERSION_MINOR >= 10)

// For a virtual function that torch added in that version. Before it, nothing calls ours.
#if NPU_OPS_TORCH_SINCE(9)
#define NPU_OPS_OVERRIDE_SINCE_2_9 override
#else
#define NPU_OPS_OVERRIDE_SINCE_2_9
#endif
#if NPU_OPS_TORCH_SINCE(10)
#define NPU_OPS_OVERRIDE_SINCE_2_10 override
#else
#define NPU_OPS_OVERRIDE_SINCE_2_10
#endif
#if NPU_OPS_TORCH_SINCE(11)
#define NPU_OPS_OVERRIDE_SINCE_2_11 override
#else
#define NPU_OPS_OVERRIDE_SINCE_2_11
#endif

namespace npu_ops::compat {

// The kernel that an overload has for a dispatch key now. It stays callable once overridden.
#if NPU_OPS_TORCH_SINCE(9)
using ComputedKernel = c10::SafeKernelFunction;

inline ComputedKernel GetComputedKernel(const c10::OperatorHandle& handle, c10::DispatchKey key) {
  return handle.getComputedKernelForDispatchKey(key);
}
#else
using ComputedKernel = c10::KernelFunction;

inline ComputedKernel GetComputedKernel(const c10::OperatorHandle& handle, c10::DispatchKey key) {
  // No accessor exists, but a handle starts with a pointer to a struct that starts with its entry.
  const auto* entry = *reinterpret_cast<const c10::impl::OperatorEntry* const*>(&handle);
  TORCH_INTERNAL_ASSERT(&entry->operator_name() == &handle.operator_name());
  return entry->lookup(c10::DispatchKeySet(key));
}
#endif

// The owner of a node of the autograd graph.
#if NPU_OPS_TORCH_SINCE(13)
template <typename Node>
using NodePtr = c10::intrusive_ptr<Node>;

template <typename Node, typename... Arguments>
NodePtr<Node> MakeNode(Arguments&&... arguments) {
  return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
}
#else
template <typename Node>
using NodePtr = std::shared_ptr<Node>;

// deleteNode, found through its argument, frees a long chain of nodes without recursion.
template <typename Node, typename... Arguments>
NodePtr<Node> MakeNode(Arguments&&... arguments) {
  return {new Node(std::forward<Arguments>(arguments)...), [](Node* node) { deleteNode(node); }};
}
#endif

// An iterator that leaves allocating its results to AllocateOutput.
struct AllocatingIteratorBase : at::TensorIteratorBase {
  virtual void AllocateOutput(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              at::TensorOptions options) = 0;

#if NPU_OPS_TORCH_SINCE(13)
  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              at::TensorOptions options) final {
    AllocateOutput(index, sizes, strides, options);
    TensorIteratorBase::set_output_raw_strided(index, sizes, strides, options);
  }
#else
  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              at::TensorOptions options, at::DimnameList names) final {
    AllocateOutput(index, sizes, strides, options);
    at::namedinference::propagate_names_if_nonempty(maybe_get_output(index), names);
    TensorIteratorBase::set_output_raw_strided(index, sizes, strides, options, names);
  }
#endif
};

#if NPU_OPS_TORCH_SINCE(9)
using c10::DeviceAllocator;
using c10::MempoolId_t;
#else
using MempoolId_t = std::pair<unsigned long long, unsigned long long>;

// torch.accelerator has no memory functions yet, so only our own code calls these.
struct DeviceAllocator : c10::Allocator {
  virtual bool initialized() = 0;
  virtual void emptyCache(MempoolId_t = {}) = 0;
  virtual void recordStream(const c10::DataPtr&, c10::Stream) = 0;
  virtual c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) = 0;
  virtual void resetAccumulatedStats(c10::DeviceIndex) = 0;
  virtual void resetPeakStats(c10::DeviceIndex) = 0;
};
#endif

#if NPU_OPS_TORCH_SINCE(8)
using at::HostAllocator;
using at::setHostAllocator;
using c10::CachingAllocator::format_size;
#else
using c10::CachingDeviceAllocator::format_size;

struct HostAllocator : c10::Allocator {
  virtual bool record_event(void*, void*, c10::Stream) = 0;
  virtual void empty_cache() = 0;
  virtual at::HostStats get_stats() = 0;
  virtual void reset_accumulated_stats() = 0;
  virtual void reset_peak_stats() = 0;
};

// Pinned memory is found through the device's hooks alone.
inline void setHostAllocator(c10::DeviceType, HostAllocator*) {}
#endif

// An older torch leaves it to the device to say what autograd does with an op that has no formula.
inline void AddMissingAutogradFallback() {
  constexpr auto kKey = c10::DispatchKey::AutogradPrivateUse1;
  if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kKey)) return;
  (new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__))
      ->fallback(torch::autograd::basicAutogradNotImplementedFallback());
}

}  // namespace npu_ops::compat

#undef NPU_OPS_TORCH_SINCE
