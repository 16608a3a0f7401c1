// What torch asks of an accelerator: devices, streams and events.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>

#include "embedded/device.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

using Clock = std::chrono::steady_clock;

thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};
thread_local bool device_hidden = false;

c10::Stream StreamOn(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, Npu(device.index()), id);
}

// Work is done when its call returns, so a stream is only a number and an event only a time.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kPrivateUse1; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return device_hidden ? 0 : device_count;
  }
  c10::Device getDevice() const override { return Npu(); }
  void setDevice(c10::Device device) const override { current_index = Resolve(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index() && device.index() < device_count) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return Npu(std::exchange(current_index, Resolve(device.index())));
  }
#if NPU_OPS_TORCH_HAS_DEVICE_CAPABILITY
  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    Resolve(device.index());
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = 0;
    types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }
#endif
  void synchronizeDevice(c10::DeviceIndex index) const override { Resolve(index); }

  c10::Stream getStream(c10::Device device) const override {
    return StreamOn(device, current_streams[Resolve(device.index())]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return StreamOn(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last{0};
    return StreamOn(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    c10::StreamId& current = current_streams[Resolve(stream.device_index())];
    return StreamOn(stream.device(), std::exchange(current, stream.id()));
  }
  void* getStreamNativeHandle(c10::Stream) const NPU_OPS_OVERRIDE_SINCE_2_11 { return nullptr; }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeStream(const c10::Stream&) const override {}

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (*event == nullptr) *event = new Clock::time_point;
    *static_cast<Clock::time_point*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(*static_cast<Clock::time_point*>(end) -
                                                     *static_cast<Clock::time_point*>(start))
        .count();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return index >= 0 && index < device_count;
  }
  c10::DeviceIndex deviceCount() const override { return device_count; }
  c10::DeviceIndex getCurrentDevice() const override { return current_index; }
  void setCurrentDevice(c10::DeviceIndex index) const override { current_index = Resolve(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return std::exchange(current_index, Resolve(index));
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  c10::Device getDeviceFromPtr(void*) const override { return Npu(); }

  bool isPinnedPtr(const void* data) const override { return IsPinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return DefaultGenerator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return NewGenerator(c10::default_rng_seed_val, index);
  }
};

}  // namespace

void HideDevice(bool hidden) { device_hidden = hidden; }

void RegisterHooks() {
  DefaultGenerator(0);
  c10::impl::DeviceGuardImplRegistrar(c10::kPrivateUse1, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace npu_ops::embedded
