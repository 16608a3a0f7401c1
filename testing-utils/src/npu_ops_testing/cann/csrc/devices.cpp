// Devices, contexts and versions.
#include <cstdio>
#include <cstdlib>

#include "acl/acl.h"
#include "stand_in.h"

namespace stand_in {
namespace {

thread_local int current_device = -1;
uint64_t active_devices = 0;

int DeviceCount() { return std::atoi(Setting("DEVICES", "2")); }

void SetDevice(int device) {
  Require(device >= 0 && device < DeviceCount(), "no such device", ACL_ERROR_RT_INVALID_DEVICEID);
  current_device = device;
  active_devices |= uint64_t{1} << device;
}

}  // namespace

int CurrentDevice() {
  Require(current_device >= 0, "this thread has no device", ACL_ERROR_RT_CONTEXT_NULL);
  return current_device;
}

extern "C" {

aclError aclInit(const char*) {
  return Call(__func__, [] {});
}

const char* aclrtGetSocName() { return Setting("CHIP", "Ascend910B3"); }

aclError aclsysGetVersionStr(char* package, char* version) {
  return Call(__func__, [&] {
    Require(!OlderThan(8, 5), "this CANN lacks the function", ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    const bool driver = package == std::string_view("driver");
    std::snprintf(version, ACL_PKG_VERSION_MAX_SIZE, "%s",
                  driver ? Setting("DRIVER", "25.5.0") : Version());
  });
}

aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* version) {
  return Call(__func__,
              [&] { std::snprintf(version->version, sizeof version->version, "%s", Version()); });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Call(__func__, [&] { *count = DeviceCount(); });
}

aclError aclrtSetDevice(int32_t device) {
  return Call(__func__, [&] { SetDevice(device); });
}

aclError aclrtGetDevice(int32_t* device) {
  return Call(__func__, [&] { *device = CurrentDevice(); });
}

// A context is its device's number plus one.
aclError aclrtGetCurrentContext(aclrtContext* context) {
  return Call(__func__, [&] { *context = reinterpret_cast<void*>(intptr_t{CurrentDevice()} + 1); });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return Call(__func__, [&] { SetDevice(reinterpret_cast<intptr_t>(context) - 1); });
}

aclError aclrtGetPrimaryCtxState(int32_t device, uint32_t*, int32_t* active) {
  return Call(__func__, [&] { *active = active_devices >> device & 1; });
}

aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) {
  return Call(__func__, [&] { *value = 0; });
}

aclError aclrtDeviceCanAccessPeer(int32_t* can_access, int32_t, int32_t) {
  return Call(__func__, [&] { *can_access = 1; });
}

}  // extern "C"
}  // namespace stand_in
