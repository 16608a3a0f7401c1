// The embedded npu device: one synchronous PrivateUse1 device over host memory.
//
// Whatever is registered with torch is never destroyed, because tensors and threads may outlive
// this library's static objects.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>
#include <c10/core/Storage.h>

namespace at {
struct Generator;
}

namespace npu_ops::embedded {

inline c10::Device Npu() { return {c10::kPrivateUse1, 0}; }

// -1 means the current device.
inline void CheckIndex(c10::DeviceIndex index) {
  TORCH_CHECK(index == 0 || index == -1, "npu:", static_cast<int>(index),
              " does not exist: the embedded device of npu-ops is npu:0 alone. "
              "Use \"npu\" or \"npu:0\".");
}

// allocator.cpp
void RegisterAllocators();
c10::Allocator* DeviceAllocator();
// Device memory that is labelled as the CPU's, for CPU code that grows an alias.
c10::Allocator* AliasAllocator();
c10::Allocator* PinnedAllocator();
bool IsPinned(const void* data);
// The memory of a CPU storage as device memory, counted in the statistics while it lives.
c10::DataPtr Adopt(const c10::Storage& host);

// generator.cpp
at::Generator NewGenerator(uint64_t seed);
const at::Generator& DefaultGenerator();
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

}  // namespace npu_ops::embedded
