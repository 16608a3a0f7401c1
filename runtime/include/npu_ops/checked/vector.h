// The vector instructions of Ascend C that the checked backend has.
#ifndef NPU_OPS_CHECKED_VECTOR_H_
#define NPU_OPS_CHECKED_VECTOR_H_

#include "npu_ops/checked/tensors.h"

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD,
};

namespace checked = npu_ops::checked;

#define NPU_OPS_UNARY(Name, OPCODE)                                              \
  template <typename T>                                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, \
            checked::Site site = {}) {                                           \
    Issue(site, NPU_OPS_OP_##OPCODE, {dst, src}, count);                         \
  }
NPU_OPS_UNARY(Abs, ABS)
NPU_OPS_UNARY(Sqrt, SQRT)
NPU_OPS_UNARY(Ln, LN)
NPU_OPS_UNARY(Not, NOT)
#undef NPU_OPS_UNARY

#define NPU_OPS_BINARY(Name, OPCODE)                                                           \
  template <typename T>                                                                        \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, \
            int32_t count, checked::Site site = {}) {                                          \
    Issue(site, NPU_OPS_OP_##OPCODE, {dst, src0, src1}, count);                                \
  }
NPU_OPS_BINARY(Add, ADD)
NPU_OPS_BINARY(Sub, SUB)
NPU_OPS_BINARY(Mul, MUL)
NPU_OPS_BINARY(Div, DIV)
NPU_OPS_BINARY(Max, MAX)
NPU_OPS_BINARY(Min, MIN)
NPU_OPS_BINARY(And, AND)
NPU_OPS_BINARY(Or, OR)
NPU_OPS_BINARY(FusedMulAdd, FUSED_MUL_ADD)  // dst = src0 * dst + src1
NPU_OPS_BINARY(MulAddDst, MUL_ADD_DST)      // dst = src0 * src1 + dst
#undef NPU_OPS_BINARY

#define NPU_OPS_WITH_SCALAR(Name, OPCODE)                                                         \
  template <typename T>                                                                           \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar, int32_t count, \
            checked::Site site = {}) {                                                            \
    Issue(site, NPU_OPS_OP_##OPCODE, {dst, src}, count, checked::BitsOf(scalar));                 \
  }
NPU_OPS_WITH_SCALAR(Adds, ADDS)
NPU_OPS_WITH_SCALAR(Muls, MULS)
NPU_OPS_WITH_SCALAR(Maxs, MAXS)
NPU_OPS_WITH_SCALAR(Mins, MINS)
NPU_OPS_WITH_SCALAR(Axpy, AXPY)  // dst = src * scalar + dst
NPU_OPS_WITH_SCALAR(ShiftLeft, SHIFT_LEFT)
NPU_OPS_WITH_SCALAR(ShiftRight, SHIFT_RIGHT)
#undef NPU_OPS_WITH_SCALAR

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, int32_t count, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_DUPLICATE, {dst}, count, checked::BitsOf(scalar));
}

// CANN narrows `repeats` to 8 bits in silence. It is wider here so that the checker sees that.
template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, uint64_t mask[], int64_t repeats,
               int64_t block_stride, int64_t repeat_stride, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_DUPLICATE_MASKED, {dst}, repeats, checked::BitsOf(scalar),
        {int64_t(mask[0]), int64_t(mask[1]), block_stride, repeat_stride});
}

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
