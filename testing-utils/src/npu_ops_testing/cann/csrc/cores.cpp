// How many cores a chip has, and the limits that a process sets on a device or a stream.
// Without ACL's headers, since those of an older torch_npu lack some of these functions.
#include <array>
#include <map>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr int kCube = 0, kVector = 1, kVectorCoresAttribute = 201;

using Limits = std::array<uint32_t, 2>;  // by kind of core, and 0 where none is set
auto& device_limits = *new std::map<int, Limits>;
auto& stream_limits = *new std::map<aclrtStream, Limits>;

uint32_t Cores(int kind) {
  Require(kind == kCube || kind == kVector, "not a kind of core");
  const std::string_view chip = aclrtGetSocName();
  const bool is_whole = chip == "Ascend910B1" || chip.starts_with("Ascend910B2");
  const uint32_t vector = chip.starts_with("Ascend950") ? 64 : is_whole ? 48 : 40;
  return kind == kVector ? vector : vector / 2;
}

uint32_t DeviceLimit(int device, int kind) {
  const uint32_t all = Cores(kind), limit = device_limits[device][kind];
  return limit ? limit : all;
}

uint32_t StreamLimit(aclrtStream stream, int kind) {
  const uint32_t otherwise = DeviceLimit(DeviceOf(stream), kind);
  return stream_limits[stream][kind] ? stream_limits[stream][kind] : otherwise;
}

void SetLimit(Limits& limits, int kind, uint32_t value) {
  Require(value <= Cores(kind), "the chip has fewer cores");
  limits[kind] = value;
}

}  // namespace

uint32_t CoreLimit(aclrtStream stream) {
  return std::min(StreamLimit(stream, kVector), DeviceLimit(DeviceOf(stream), kVector));
}

extern "C" {

aclError aclrtGetDeviceInfo(uint32_t, int attribute, int64_t* value) {
  return Call(__func__, [&] {
    Require(attribute == kVectorCoresAttribute, "only vector cores are modelled");
    *value = Cores(kVector);
  });
}

aclError aclrtGetDeviceResLimit(int32_t device, int kind, uint32_t* value) {
  return Call(__func__, [&] { *value = DeviceLimit(device, kind); });
}

aclError aclrtSetDeviceResLimit(int32_t device, int kind, uint32_t value) {
  return Call(__func__, [&] { SetLimit(device_limits[device], kind, value); });
}

aclError aclrtResetDeviceResLimit(int32_t device) {
  return Call(__func__, [&] { device_limits.erase(device); });
}

aclError aclrtGetStreamResLimit(aclrtStream stream, int kind, uint32_t* value) {
  return Call(__func__, [&] { *value = StreamLimit(stream, kind); });
}

aclError aclrtSetStreamResLimit(aclrtStream stream, int kind, uint32_t value) {
  return Call(__func__, [&] { SetLimit(stream_limits[stream], kind, value); });
}

aclError aclrtResetStreamResLimit(aclrtStream stream) {
  return Call(__func__, [&] { stream_limits.erase(stream); });
}

}  // extern "C"
}  // namespace stand_in
