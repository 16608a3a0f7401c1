// The vector instructions, one row each. The opcodes, the API on `host` and `checked`, the
// checker's rules, the costs and the wrappers on a card are all made from these rows.
// To add an instruction, add its row here and its arithmetic to host/lanes.h.
//
// Columns:
//   name       in Ascend C
//   opcode     and its number, which is part of the op ABI
//   signature  Unary (dst, a), Binary (dst, a, b) or Scalar (dst, a, scalar). BinaryInto and
//              ScalarInto also read dst. Own has it, and its rules, written out
//   types      the set of element types, from planner/instruction.h
//   cycles     for a repeat of 256 bytes, without a bank conflict
//   precision  Exact, or the bound in the name of the 950's algorithm that keeps subnormals
#ifndef NPU_OPS_INSTRUCTION_TABLE_H_
#define NPU_OPS_INSTRUCTION_TABLE_H_

// clang-format off
#define NPU_OPS_INSTRUCTIONS(X)                                          \
  X(Add,           ADD,             0, Binary,     Numbers,    1, Exact) \
  X(Sub,           SUB,             1, Binary,     Numbers,    1, Exact) \
  X(Mul,           MUL,             2, Binary,     Numbers,    1, Exact) \
  X(Div,           DIV,             3, Binary,     Floats,     2, Ulp0)  \
  X(Max,           MAX,             4, Binary,     Numbers,    1, Exact) \
  X(Min,           MIN,             5, Binary,     Numbers,    1, Exact) \
  X(Adds,          ADDS,            6, Scalar,     Numbers,    1, Exact) \
  X(Muls,          MULS,            7, Scalar,     Numbers,    1, Exact) \
  X(Maxs,          MAXS,            8, Scalar,     Numbers,    1, Exact) \
  X(Mins,          MINS,            9, Scalar,     Numbers,    1, Exact) \
  X(Abs,           ABS,            10, Unary,      Floats,     1, Exact) \
  X(Sqrt,          SQRT,           11, Unary,      Floats,     2, Ulp0)  \
  X(Ln,            LN,             12, Unary,      Floats,     2, Ulp1)  \
  X(FusedMulAdd,   FUSED_MUL_ADD,  13, BinaryInto, Floats,     1, Exact) \
  X(MulAddDst,     MUL_ADD_DST,    14, BinaryInto, Floats,     2, Exact) \
  X(Axpy,          AXPY,           15, ScalarInto, Floats,     1, Exact) \
  X(And,           AND,            16, Binary,     Shorts,     1, Exact) \
  X(Or,            OR,             17, Binary,     Shorts,     1, Exact) \
  X(Not,           NOT,            18, Unary,      Shorts,     1, Exact) \
  X(ShiftLeft,     SHIFT_LEFT,     19, Scalar,     Integers,   1, Exact) \
  X(ShiftRight,    SHIFT_RIGHT,    20, Scalar,     Integers,   1, Exact) \
  X(Duplicate,     DUPLICATE,      21, Own,        Movable,    1, Exact) \
  X(Compare,       COMPARE,        23, Own,        Comparable, 1, Exact) \
  X(CompareScalar, COMPARE_SCALAR, 24, Own,        Comparable, 1, Exact) \
  X(Select,        SELECT,         25, Own,        Floats,     1, Exact) \
  X(Cast,          CAST,           27, Own,        Any,        1, Exact) \
  X(Gather,        GATHER,         28, Own,        Movable,    1, Exact) \
  X(Brcb,          BRCB,           29, Own,        Movable,    1, Exact) \
  X(Exp,           EXP,            30, Unary,      Floats,     2, Ulp1)  \
  X(Relu,          RELU,           31, Unary,      Comparable, 1, Exact) \
  X(BlockReduceSum, BLOCK_SUM,     32, Own,        Floats,     1, Exact) \
  X(BlockReduceMax, BLOCK_MAX,     33, Own,        Floats,     1, Exact) \
  X(BlockReduceMin, BLOCK_MIN,     34, Own,        Floats,     1, Exact)
// clang-format on

#endif  // NPU_OPS_INSTRUCTION_TABLE_H_
