// The functions of CANN that we call. They are declared here and found at run time, so that the
// wheel builds and loads without CANN. All are in CANN 8.5.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "launch/api.h"

namespace npu_ops::acl {

using Status = int;

enum MemcpyKind { kHostToDevice = 1, kDeviceToHost = 2 };
enum AllocationPolicy { kHugePagesFirst = 0 };
enum OverflowMode { kInfinityAndNan = 1 };
enum CoreKind { kVectorCores = 1 };
enum CaptureStatus { kNotCapturing = 0 };
enum CaptureMode { kRelaxed = 2 };
enum LoadOptionType { kMagicOption = 2 };
inline constexpr uint32_t kVectorCoreMagic = 0x41415246;
inline constexpr size_t kVersionSize = 128;

struct LoadOption {
  LoadOptionType type;
  uint32_t value[4];
};

struct LoadOptions {
  LoadOption* options;
  size_t count;
};

struct LaunchConfig;
struct Placeholder;

// Each row is a result, a name and the parameters.
// clang-format off
#define NPU_OPS_ACL_RUNTIME(X)                                                                     \
  X(const char*, aclGetRecentErrMsg)                                                               \
  X(const char*, aclrtGetSocName)                                                                  \
  X(Status, aclsysGetVersionStr, char* package, char* version)                                     \
  X(Status, aclInit, const char* configuration)                                                    \
  X(Status, aclrtSetDevice, int32_t device)                                                        \
  X(Status, aclrtSetDeviceSatMode, OverflowMode)                                                   \
  X(Status, aclrtMalloc, void** block, size_t, AllocationPolicy)                                   \
  X(Status, aclrtGetDeviceResLimit, int32_t device, CoreKind, uint32_t* cores)                     \
  X(Status, aclrtGetStreamResLimit, void* stream, CoreKind, uint32_t* cores)                       \
  X(Status, aclrtBinaryLoadFromData, const void* data, size_t, const LoadOptions*, void** binary)  \
  X(Status, aclrtBinaryGetFunction, void* binary, const char* name, void** function)               \
  X(Status, aclrtLaunchKernelWithHostArgs, void* function, uint32_t blocks, void* stream,          \
    LaunchConfig*, void* arguments, size_t size, Placeholder*, size_t placeholders)                \
  X(Status, aclrtMemcpy, void* to, size_t room, const void* from, size_t size, MemcpyKind)         \
  X(Status, aclrtCreateStream, void** stream)                                                      \
  X(Status, aclrtDestroyStreamForce, void* stream)                                                 \
  X(Status, aclrtSynchronizeStream, void* stream)                                                  \
  X(Status, aclrtSynchronizeStreamWithTimeout, void* stream, int32_t milliseconds)                 \
  X(Status, aclmdlRICaptureGetInfo, void* stream, CaptureStatus*, void** graph)                    \
  X(Status, aclmdlRICaptureThreadExchangeMode, CaptureMode*)

#define NPU_OPS_ACL_COMPILER(X)                                                                    \
  X(Status, aclrtcCreateProg, void** program, const char* source, const char* name,                \
    int header_count, const char** headers, const char** header_names)                             \
  X(Status, aclrtcCompileProg, void* program, int option_count, const char** options)              \
  X(Status, aclrtcGetCompileLogSize, void* program, size_t*)                                       \
  X(Status, aclrtcGetCompileLog, void* program, char*)                                             \
  X(Status, aclrtcGetBinDataSize, void* program, size_t*)                                          \
  X(Status, aclrtcGetBinData, void* program, char*)                                                \
  X(Status, aclrtcDestroyProg, void** program)
// clang-format on

#define NPU_OPS_ACL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
struct Runtime {
  NPU_OPS_ACL_RUNTIME(NPU_OPS_ACL_MEMBER)
};
struct Compiler {
  NPU_OPS_ACL_COMPILER(NPU_OPS_ACL_MEMBER)
};
#undef NPU_OPS_ACL_MEMBER

// CANN lacks something or has reported an error.
struct NPU_OPS_API Error : std::runtime_error {
  explicit Error(const std::string& message, Status status = 0)
      : runtime_error(message), status(status) {}

  // Whether the card or the host ran out of something, which is no kernel's fault.
  bool is_shortage() const;

  Status status;
};

// Each loads its library at the first call, and throws Error if it or a function is missing.
const Runtime& runtime();
NPU_OPS_API const Compiler& compiler();

void Check(Status status, const char* function);

}  // namespace npu_ops::acl

// Calls a function of acl::runtime() or acl::compiler(), and throws acl::Error if it fails.
#define NPU_OPS_ACL(library, function, ...) \
  ::npu_ops::acl::Check(::npu_ops::acl::library().function(__VA_ARGS__), #function)
