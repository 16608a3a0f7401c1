// The checked backend's element types and tensors.
#ifndef NPU_OPS_CHECKED_TENSORS_H_
#define NPU_OPS_CHECKED_TENSORS_H_

#include <stdint.h>

#include <initializer_list>
#include <type_traits>

#include "npu_ops/checked/modes.h"
#include "npu_ops/checked/stage_abi.h"

#define __aicore__
#define __global__
#define __vector__
#define __gm__
#define __BLOCK_LOCAL__ thread_local
#define GM_ADDR __gm__ uint8_t*

// Arm's own header, which torch includes, has a bfloat16_t too.
#if defined(__aarch64__)
#include <arm_neon.h>
#define bfloat16_t npu_ops_bfloat16_t
#endif

// Storage only: vector instructions do the arithmetic.
struct half {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};

namespace npu_ops::checked {

// The checker that this thread's instructions go to.
inline thread_local NpuOpsPort port;

// As a default argument, the place of the call.
struct Site {
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
  const char* file;
  int line;
};

template <typename T>
constexpr NpuOpsDType DTypeOf() {
  if (std::is_same_v<T, float>) return NPU_OPS_FLOAT32;
  if (std::is_same_v<T, half>) return NPU_OPS_FLOAT16;
  if (std::is_same_v<T, bfloat16_t>) return NPU_OPS_BFLOAT16;
  if (std::is_same_v<T, double>) return NPU_OPS_FLOAT64;
  if (std::is_same_v<T, bool>) return NPU_OPS_BOOL;
  constexpr bool kSigned = std::is_signed_v<T>;
  if (sizeof(T) == 1) return kSigned ? NPU_OPS_INT8 : NPU_OPS_UINT8;
  if (sizeof(T) == 2) return kSigned ? NPU_OPS_INT16 : NPU_OPS_UINT16;
  if (sizeof(T) == 4) return kSigned ? NPU_OPS_INT32 : NPU_OPS_UINT32;
  return kSigned ? NPU_OPS_INT64 : NPU_OPS_UINT64;
}

template <typename T>
uint64_t BitsOf(T scalar) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &scalar, sizeof scalar);
  return bits;
}

// Out of line, so that a kernel of many instructions stays small and compiles quickly.
__attribute__((noinline)) inline int64_t Issue(Site site, int32_t opcode,
                                               std::initializer_list<NpuOpsLocal> tensors = {},
                                               int64_t count = 0, uint64_t scalar = 0,
                                               std::initializer_list<int64_t> parameters = {}) {
  const NpuOpsInstruction instruction{opcode,
                                      site.file,
                                      site.line,
                                      int16_t(tensors.size()),
                                      int16_t(parameters.size()),
                                      tensors.begin(),
                                      parameters.begin(),
                                      count,
                                      scalar};
  return port.issue(port.machine, &instruction);
}

}  // namespace npu_ops::checked

namespace AscendC {

namespace checked = npu_ops::checked;

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };

template <typename T>
class LocalTensor {
 public:
  LocalTensor() = default;

  // These two are the checker's own, and absent from CANN.
  explicit LocalTensor(const NpuOpsLocal& local) : address_(local.address), bytes_(local.bytes) {}
  operator NpuOpsLocal() const { return {address_, bytes_, npu_ops::checked::DTypeOf<T>()}; }

  LocalTensor operator[](uint32_t offset) const {
    const int64_t skipped = offset * int64_t{sizeof(T)};
    return LocalTensor({address_ + skipped, bytes_ - skipped, 0});
  }

  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>({address_, bytes_, 0});
  }

  uint64_t GetPhyAddr() const { return address_; }

  T GetValue(uint32_t index, checked::Site site = {}) const {
    const int64_t bits = Issue(site, NPU_OPS_OP_GET_VALUE, {*this}, index);
    T value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
  }

  // Never grows the tensor, so that an access past its buffer is still caught.
  void SetSize(uint32_t size) {
    if (const int64_t bytes = size * int64_t{sizeof(T)}; bytes < bytes_) bytes_ = bytes;
  }

 private:
  int64_t address_ = 0;
  int64_t bytes_ = 0;
};

template <typename T>
class GlobalTensor {
 public:
  void SetGlobalBuffer(T* buffer) {
    address_ = reinterpret_cast<uint64_t>(buffer);
    bypasses_l2_ = false;
  }
  void SetL2CacheHint(CacheMode mode) { bypasses_l2_ = mode == CacheMode::CACHE_MODE_DISABLE; }
  bool bypasses_l2() const { return bypasses_l2_; }  // the checker's own
  T* GetPhyAddr() const { return reinterpret_cast<T*>(address_); }

  GlobalTensor operator[](uint64_t offset) const {
    GlobalTensor rest = *this;
    rest.address_ += offset * sizeof(T);
    return rest;
  }

 private:
  uint64_t address_ = 0;
  bool bypasses_l2_ = false;
};

}  // namespace AscendC

#endif  // NPU_OPS_CHECKED_TENSORS_H_
