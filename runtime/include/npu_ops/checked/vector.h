// The vector instructions of Ascend C that the checked backend has.
#ifndef NPU_OPS_CHECKED_VECTOR_H_
#define NPU_OPS_CHECKED_VECTOR_H_

#include "npu_ops/checked/tensors.h"

namespace AscendC {

// The strides of the repeat forms, in 32-byte blocks.
struct UnaryRepeatParams {
  UnaryRepeatParams() = default;
  UnaryRepeatParams(uint16_t dst_block, uint16_t src_block, uint8_t dst_repeat, uint8_t src_repeat)
      : dstBlkStride(dst_block),
        srcBlkStride(src_block),
        dstRepStride(dst_repeat),
        srcRepStride(src_repeat) {}

  uint16_t dstBlkStride = 1, srcBlkStride = 1;
  uint8_t dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
  BinaryRepeatParams() = default;
  BinaryRepeatParams(uint8_t dst_block, uint8_t src0_block, uint8_t src1_block, uint8_t dst_repeat,
                     uint8_t src0_repeat, uint8_t src1_repeat)
      : dstBlkStride(dst_block),
        src0BlkStride(src0_block),
        src1BlkStride(src1_block),
        dstRepStride(dst_repeat),
        src0RepStride(src0_repeat),
        src1RepStride(src1_repeat) {}

  uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};

struct BrcbRepeatParams {
  BrcbRepeatParams() = default;
  BrcbRepeatParams(uint16_t dst_block, uint16_t dst_repeat)
      : dstBlkStride(dst_block), dstRepStride(dst_repeat) {}

  uint16_t dstBlkStride = 1, dstRepStride = 8;
};

namespace detail {

// The lanes of each repeat that take part: the first so many, or those whose bit is set.
struct LaneMask {
  LaneMask(const uint64_t bits[]) : low(bits[0]), high(bits[1]) {}
  LaneMask(uint64_t count)
      : low(count > 128 ? 0 : First(count)),
        high(count > 128 || count < 64 ? 0 : First(count - 64)) {}

  static int64_t First(uint64_t count) { return count >= 64 ? -1 : (uint64_t{1} << count) - 1; }

  int64_t low, high;
};

inline void Repeat(checked::Site site, int32_t opcode, std::initializer_list<NpuOpsLocal> tensors,
                   uint64_t scalar, LaneMask mask, int64_t repeats, const UnaryRepeatParams& by) {
  Issue(site, NPU_OPS_OP_REPEATED + opcode, tensors, repeats, scalar,
        {mask.low, mask.high, by.dstBlkStride, by.dstRepStride, by.srcBlkStride, by.srcRepStride});
}

inline void Repeat(checked::Site site, int32_t opcode, std::initializer_list<NpuOpsLocal> tensors,
                   uint64_t scalar, LaneMask mask, int64_t repeats, const BinaryRepeatParams& by) {
  Issue(site, NPU_OPS_OP_REPEATED + opcode, tensors, repeats, scalar,
        {mask.low, mask.high, by.dstBlkStride, by.dstRepStride, by.src0BlkStride, by.src0RepStride,
         by.src1BlkStride, by.src1RepStride});
}

}  // namespace detail

// Each row has a form with a count and a repeat form. CANN narrows `repeats` to 8 bits in silence;
// it is wider here so that the checker sees that.
#define NPU_OPS_LIST(...) __VA_ARGS__
#define NPU_OPS_DEFINE(Name, opcode, config, Params, tensors, scalar, ...)                    \
  template <typename T NPU_OPS_LIST config>                                                   \
  void Name(const LocalTensor<T>& dst, __VA_ARGS__, int32_t count, checked::Site site = {}) { \
    Issue(site, opcode, {NPU_OPS_LIST tensors}, count, scalar);                               \
  }                                                                                           \
  template <typename T, bool = true NPU_OPS_LIST config>                                      \
  void Name(const LocalTensor<T>& dst, __VA_ARGS__, detail::LaneMask mask, int64_t repeats,   \
            const Params& strides, checked::Site site = {}) {                                 \
    detail::Repeat(site, opcode, {NPU_OPS_LIST tensors}, scalar, mask, repeats, strides);     \
  }
#define NPU_OPS_Unary(Name, opcode, config, keeps) \
  NPU_OPS_DEFINE(Name, opcode, config, UnaryRepeatParams, (dst, a), keeps, const LocalTensor<T>& a)
#define NPU_OPS_Binary(Name, opcode, config, keeps)                            \
  NPU_OPS_DEFINE(Name, opcode, config, BinaryRepeatParams, (dst, a, b), keeps, \
                 const LocalTensor<T>& a, const LocalTensor<T>& b)
#define NPU_OPS_Scalar(Name, opcode, config, keeps)                                     \
  NPU_OPS_DEFINE(Name, opcode, config, UnaryRepeatParams, (dst, a), checked::BitsOf(s), \
                 const LocalTensor<T>& a, const T& s)
#define NPU_OPS_BinaryInto NPU_OPS_Binary
#define NPU_OPS_ScalarInto NPU_OPS_Scalar
#define NPU_OPS_Own(...)

#define NPU_OPS_PRECISION_Exact(Name, opcode, define) define(Name, opcode, (), 0)
#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
#define NPU_OPS_CONFIGURED(Name, opcode, define, keeping)                \
  enum class Name##Algo{INTRINSIC, keeping};                             \
  struct Name##Config {                                                  \
    Name##Algo algo = Name##Algo::INTRINSIC;                             \
  };                                                                     \
  inline constexpr Name##Config kDefault##Name;                          \
  define(Name, opcode, (, const Name##Config& kConfig = kDefault##Name), \
         kConfig.algo == Name##Algo::keeping)
#else
#define NPU_OPS_CONFIGURED(Name, opcode, define, keeping) define(Name, opcode, (), 0)
#endif
#define NPU_OPS_PRECISION_Ulp0(...) NPU_OPS_CONFIGURED(__VA_ARGS__, PRECISION_0ULP_FTZ_FALSE)
#define NPU_OPS_PRECISION_Ulp1(...) NPU_OPS_CONFIGURED(__VA_ARGS__, PRECISION_1ULP_FTZ_FALSE)

#define NPU_OPS_ROW(Name, OPCODE, number, form, types, cycles, precision) \
  NPU_OPS_PRECISION_##precision(Name, NPU_OPS_OP_##OPCODE, NPU_OPS_##form)
NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
#undef NPU_OPS_ROW

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, int32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_DUPLICATE, {dst}, count, checked::BitsOf(scalar));
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, detail::LaneMask mask, int64_t repeats,
               int64_t block_stride, int64_t repeat_stride, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_DUPLICATE_MASKED, {dst}, repeats, checked::BitsOf(scalar),
        {mask.low, mask.high, block_stride, repeat_stride});
}

// Each repeat takes the next 8 elements, and fills a block with each.
template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,
          const BrcbRepeatParams& strides, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_BRCB, {dst, src}, repeats, 0,
        {strides.dstBlkStride, strides.dstRepStride});
}

// Each repeat gives one result for each of its blocks, from the lanes that the mask chooses.
#define NPU_OPS_BLOCK_REDUCE(Name, opcode)                                                    \
  template <typename T>                                                                       \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,            \
            detail::LaneMask mask, int32_t dst_repeat, int32_t src_block, int32_t src_repeat, \
            checked::Site site = {}) {                                                        \
    Issue(site, NPU_OPS_OP_REPEATED + opcode, {dst, src}, repeats, 0,                         \
          {mask.low, mask.high, 0, dst_repeat, src_block, src_repeat});                       \
  }
NPU_OPS_BLOCK_REDUCE(BlockReduceSum, NPU_OPS_OP_BLOCK_SUM)
NPU_OPS_BLOCK_REDUCE(BlockReduceMax, NPU_OPS_OP_BLOCK_MAX)
NPU_OPS_BLOCK_REDUCE(BlockReduceMin, NPU_OPS_OP_BLOCK_MIN)
#undef NPU_OPS_BLOCK_REDUCE

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE mode, uint32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_COMPARE, {dst, src0, src1}, count, 0, {int64_t(mode)});
}

template <typename T, typename U>
void CompareScalar(const LocalTensor<U>& dst, const LocalTensor<T>& src, T scalar, CMPMODE mode,
                   uint32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_COMPARE_SCALAR, {dst, src}, count, checked::BitsOf(scalar),
        {int64_t(mode)});
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& mask, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, uint32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_SELECT, {dst, mask, src0, src1}, count, 0, {int64_t(mode)});
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& mask, const LocalTensor<T>& src0,
            T src1, SELMODE mode, uint32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_SELECT_SCALAR, {dst, mask, src0}, count, checked::BitsOf(src1),
        {int64_t(mode)});
}

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
// A 950 has these for sources of any type, and knows only LocalTensor itself for a tensor. So they
// are the best match for a class that derives from it, and do nothing.
namespace detail {
template <typename Source, typename T>
std::bool_constant<!std::is_same_v<Source, LocalTensor<T>>> Derives(const LocalTensor<T>*);
template <typename Source>
std::false_type Derives(const void*);
}  // namespace detail

#define NPU_OPS_TAKES_ANY(Name, ...)                           \
  template <typename Dst, typename M = void, typename... Rest> \
  auto Name(const Dst&, __VA_ARGS__ const Rest&... rest)       \
      -> std::enable_if_t<(decltype(detail::Derives<Rest>(&rest))::value || ...)> {}
NPU_OPS_TAKES_ANY(Adds)
NPU_OPS_TAKES_ANY(Muls)
NPU_OPS_TAKES_ANY(Maxs)
NPU_OPS_TAKES_ANY(Mins)
NPU_OPS_TAKES_ANY(CompareScalar)
NPU_OPS_TAKES_ANY(Select, const LocalTensor<M>&, )
#endif

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, uint32_t count,
          checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_CAST, {dst, src}, count, 0, {int64_t(mode)});
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count,
            checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_GATHER, {dst, src, offsets}, count, 0, {base});
}

}  // namespace AscendC

#endif  // NPU_OPS_CHECKED_VECTOR_H_
