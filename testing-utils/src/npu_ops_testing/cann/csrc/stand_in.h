// What the parts of the stand-in for CANN share. One lock guards all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "acl/acl_base.h"
#include "acl/error_codes/rt_error_codes.h"

namespace stand_in {

struct Failure {
  aclError code;
  std::string message;
};

void Require(bool condition, std::string_view message, aclError code = ACL_ERROR_INVALID_PARAM);

// The body of an ACL function: counts the call, applies injected delays and errors, takes the
// lock, and turns a Failure into its code.
aclError Call(const std::string& name, const std::function<void()>& body);

void Count(const std::string& name);

// Waits for as long as a test has asked `name` to, and gives the status to fail with, or 0.
int Injected(const std::string& name);

// The variable NPU_OPS_CANN_<name>.
const char* Setting(const std::string& name, const char* otherwise);

// The release of CANN that is being played, and whether it is older than major.minor.
const char* Version();
bool OlderThan(int major, int minor);

// Fails on a thread that has not set a device.
int CurrentDevice();

// Device addresses are unreadable. The bytes behind one lie this far above it.
inline constexpr size_t kBackingOffset = size_t{1} << 39;

struct Allocation {
  uintptr_t address;
  size_t size;
  int device;
};

std::vector<Allocation> AllocationsOn(int device);

// The bytes behind a range of device memory. Fails unless one allocation holds it all.
std::byte* Backing(const void* address, size_t size);

// Fails unless the handle is a stream's.
int DeviceOf(aclrtStream stream);

// The most blocks that a launch on the stream may have.
uint32_t CoreLimit(aclrtStream stream);

// Adds work to a stream of the current device. It runs only once somebody waits for it, the latest
// that a card may run it, so that a missing wait or a wrong stream always shows.
using Task = std::function<void()>;
void Enqueue(aclrtStream stream, Task task);

// Fails, and spoils the capture, if one under way forbids this thread to block.
void RequireNoCapture();

}  // namespace stand_in
