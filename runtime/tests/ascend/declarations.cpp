// Compiles only if ascend/acl.h agrees with ACL's headers. The wheel has none for the compiler.
#include <type_traits>

#include "acl/acl.h"
#include "backends/ascend/acl.h"

namespace ours = npu_ops::acl;

// Our name for each of ACL's types.
template <typename T>
struct Ours : std::type_identity<T> {};
template <typename T>
struct Ours<T*> : std::type_identity<typename Ours<T>::type*> {};
template <typename T>
struct Ours<const T> : std::type_identity<const typename Ours<T>::type> {};
template <typename Result, typename... Parameters>
struct Ours<Result(Parameters...)>
    : std::type_identity<Result(typename Ours<Parameters>::type...)> {};

#define OPAQUE(theirs, name) \
  template <>                \
  struct Ours<theirs> : std::type_identity<ours::name> {};
#define SAME_SIZE(theirs, name) \
  OPAQUE(theirs, name)          \
  static_assert(sizeof(theirs) == sizeof(ours::name) && alignof(theirs) == alignof(ours::name));

OPAQUE(aclrtLaunchKernelCfg, LaunchConfig)
OPAQUE(aclrtPlaceHolderInfo, Placeholder)
SAME_SIZE(aclrtMemcpyKind, MemcpyKind)
SAME_SIZE(aclrtMemMallocPolicy, AllocationPolicy)
SAME_SIZE(aclrtFloatOverflowMode, OverflowMode)
SAME_SIZE(aclrtDevResLimitType, CoreKind)
SAME_SIZE(aclmdlRICaptureStatus, CaptureStatus)
SAME_SIZE(aclmdlRICaptureMode, CaptureMode)
SAME_SIZE(aclrtBinaryLoadOptionType, LoadOptionType)
SAME_SIZE(aclrtBinaryLoadOption, LoadOption)
SAME_SIZE(aclrtBinaryLoadOptions, LoadOptions)

#define SAME_SIGNATURE(result, name, ...) \
  static_assert(std::is_same_v<Ours<decltype(&name)>::type, decltype(ours::Runtime::name)>, #name);
NPU_OPS_ACL_RUNTIME(SAME_SIGNATURE)

static_assert(offsetof(aclrtBinaryLoadOption, value.magic) == offsetof(ours::LoadOption, value));
static_assert(offsetof(aclrtBinaryLoadOptions, numOpt) == offsetof(ours::LoadOptions, count));
static_assert(+ours::kHostToDevice == ACL_MEMCPY_HOST_TO_DEVICE);
static_assert(+ours::kDeviceToHost == ACL_MEMCPY_DEVICE_TO_HOST);
static_assert(+ours::kVectorCores == ACL_RT_DEV_RES_VECTOR_CORE);
static_assert(+ours::kHugePagesFirst == ACL_MEM_MALLOC_HUGE_FIRST);
static_assert(+ours::kInfinityAndNan == ACL_RT_OVERFLOW_MODE_INFNAN);
static_assert(+ours::kNotCapturing == ACL_MODEL_RI_CAPTURE_STATUS_NONE);
static_assert(+ours::kRelaxed == ACL_MODEL_RI_CAPTURE_MODE_RELAXED);
static_assert(+ours::kMagicOption == ACL_RT_BINARY_LOAD_OPT_MAGIC);
static_assert(ours::kVectorCoreMagic == ACL_RT_BINARY_MAGIC_ELF_VECTOR_CORE);
static_assert(ours::kVersionSize == ACL_PKG_VERSION_MAX_SIZE);
