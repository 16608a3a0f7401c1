// The embedded npu device: synchronous PrivateUse1 devices over host memory.
//
// Whatever is registered with torch is never destroyed, because tensors and threads may outlive
// this library's static objects.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>
#include <c10/core/Storage.h>

#include <atomic>
#include <optional>
#include <utility>

namespace at {
struct Generator;
}

namespace npu_ops::embedded {

inline constexpr int kMaxDevices = 64;

// Everything is registered for the most that there can be. Until their first use, fewer may be
// shown.
inline int device_count = 1;
inline thread_local c10::DeviceIndex current_index = 0;

// The index of a device that exists. -1 means the current one.
inline c10::DeviceIndex Resolve(int64_t index) {
  if (index == -1) return current_index;
  TORCH_CHECK(index >= 0 && index < device_count, "npu:", index,
              " does not exist: the embedded device of npu-ops ends at npu:", device_count - 1,
              ". For more, use `npu-ops run --devices N` or set NPU_OPS_DEVICES.");
  return index;
}

inline c10::Device Npu(c10::DeviceIndex index = -1) { return {c10::kPrivateUse1, Resolve(index)}; }

// Makes a device the current one, which allocations go to, for a scope.
class OnDevice {
 public:
  explicit OnDevice(c10::DeviceIndex index)
      : previous_(std::exchange(current_index, Resolve(index))) {}
  ~OnDevice() { current_index = previous_; }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  c10::DeviceIndex previous_;
};

// allocator.cpp
void RegisterAllocators();
c10::Allocator* DeviceAllocator();
// Device memory that is labelled as the CPU's, for CPU code that grows an alias.
c10::Allocator* AliasAllocator();
c10::Allocator* PinnedAllocator();
bool IsPinned(const void* data);
// The memory of a CPU storage as device memory, counted in the statistics while it lives.
c10::DataPtr Adopt(const c10::Storage& host, c10::Device device);
// The CPU storage that `storage` has adopted, if any.
std::optional<c10::Storage> AdoptedBy(const c10::Storage& storage);
// Gives a device storage the memory of a CPU storage for good, in place of its own.
void MoveInto(const c10::Storage& storage, const c10::Storage& host);
// Adopts a CPU storage that nothing else refers to, which itself moves to the device.
void Relabel(const c10::Storage& host, c10::Device device);
// Keeps the contents, and the storage's device even at size 0.
void ResizeStorage(const c10::Storage& storage, size_t bytes);
// The free and the total bytes. The devices share the host's memory.
std::pair<size_t, size_t> MemoryInfo(c10::DeviceIndex index);
// Whether any npu tensor has been made.
bool WasUsed();
// If set, it is called as each one is made, and may throw.
inline std::atomic<void (*)()> at_each_use{nullptr};

// generator.cpp
at::Generator NewGenerator(uint64_t seed, c10::DeviceIndex index);
const at::Generator& DefaultGenerator(c10::DeviceIndex index);
// A CPU generator for one op to draw from. Advances the npu generator.
at::Generator NextHostGenerator(const at::Generator& generator);

// hooks.cpp
void RegisterHooks();
// While set, torch counts no npu device on this thread.
void HideDevice(bool hidden);

// process.cpp
void ParkDaemonThreadsAtExit();
// GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever. Stopped
// beforehand, they start again on demand in both processes.
void StopThreadPool();

void RegisterTensorKernels();  // tensors.cpp
void RegisterAutocast();       // autocast.cpp
void RegisterCollectives();    // collectives.cpp
void RegisterFallback();       // fallback.cpp

// shortcuts.cpp
void RegisterShortcuts();
// Operands of this size or more take torch's own way. Tests lower it, to cover that way too.
void SetShortcutLimit(size_t bytes);

}  // namespace npu_ops::embedded
