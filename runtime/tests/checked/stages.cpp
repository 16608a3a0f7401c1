// An op library of compute stages for the tests: ones whose results show what the pipeline did,
// and ones that are wrong on purpose, which name the rule on the line that breaks it.
#include "table.h"

namespace {

using namespace AscendC;
using npu_ops::Elementwise;
using npu_ops::Mask;
using Temporary = npu_ops::Temporary<float>;
constexpr auto kOrScalar = SELMODE::VSEL_TENSOR_SCALAR_MODE;
using Tile = npu_ops::Tile<float>;

struct Identity : Elementwise {
  static void Compute(const Tile& t) { Muls(t.output[0], t.input[0], 1.0f, t.count); }
};

// in0 + in1, in0 * in2 and in1 - in3.
struct Widest : Elementwise {
  static constexpr int kInputs = 4, kOutputs = 3;
  static constexpr uint32_t kReads[] = {0b0011, 0b0101, 0b1010};

  static void Compute(const Tile& t) {
    if (t.Wants(0)) Add(t.output[0], t.input[0], t.input[1], t.count);
    if (t.Wants(1)) Mul(t.output[1], t.input[0], t.input[2], t.count);
    if (!t.Wants(2)) return;
    const Temporary difference(t);
    Sub(difference, t.input[1], t.input[3], t.count);
    Muls(t.output[2], difference, 1.0f, t.count);
  }
};

// Every instruction whose rounding is unknown, on in0 and in1.
struct Inexact : Elementwise {
  static constexpr int kInputs = 2, kOutputs = 3;

  static void Compute(const Tile& t) {
    Div(t.output[0], t.input[0], t.input[1], t.count);
    Sqrt(t.output[1], t.input[0], t.count);
    Ln(t.output[2], t.input[0], t.count);
  }
};

// in0 * in0 + in1 by each form of multiply-add, the last with in0 taken to be 1 + 2^-12.
struct MultiplyAdds : Elementwise {
  static constexpr int kInputs = 2, kOutputs = 3;

  static void Compute(const Tile& t) {
    Muls(t.output[0], t.input[0], 1.0f, t.count);
    FusedMulAdd(t.output[0], t.input[0], t.input[1], t.count);
    Muls(t.output[1], t.input[1], 1.0f, t.count);
    MulAddDst(t.output[1], t.input[0], t.input[0], t.count);
    Muls(t.output[2], t.input[1], 1.0f, t.count);
    Axpy(t.output[2], t.input[0], 1 + 0x1p-12f, t.count);
  }
};

struct WritesItsInput : Elementwise {
  static void Compute(const Tile& t) {
    Abs(t.input[0], t.input[0], t.count);  // read-only
  }
};

struct UsesAnEmptyTensor : Elementwise {
  static void Compute(const Tile& t) {
    Abs(LocalTensor<float>(), t.input[0], t.count);  // out-of-bounds
  }
};

struct ReliesOnAFreshTemporary : Elementwise {
  static void Compute(const Tile& t) {
    const Temporary fresh(t);
    Add(t.output[0], t.input[0], fresh, t.count);  // uninitialised
  }
};

struct ReliesOnAnEarlierTemporary : Elementwise {
  static void Compute(const Tile& t) {
    Abs(Temporary(t), t.input[0], t.count);
    Abs(t.output[0], Temporary(t), t.count);  // uninitialised
  }
};

struct WritesPartOfItsOutput : Elementwise {
  static void Compute(const Tile& t) {
    Abs(t.output[0], t.input[0], t.count);
    Muls(t.output[0], t.input[0], 2.0f, t.count - 8);  // uninitialised
    Abs(Temporary(t), t.input[0], t.count);
  }
};

struct ForgetsItsOutput : Elementwise {
  static void Compute(const Tile& t) {
    Abs(Temporary(t), t.input[0], t.count);  // uninitialised
  }
};

struct ComparesPartIntoAUsedMask : Elementwise {
  static void Compute(const Tile& t) {
    const Mask mask(t);
    Compare(mask, t.input[0], t.input[0], CMPMODE::EQ, t.count);
    CompareScalar(mask, t.input[0], 0.0f, CMPMODE::EQ, t.count - 8);  // whole-tile
    Select(t.output[0], mask, t.input[0], 0.0f, kOrScalar, t.count);
  }
};

struct NegatesPartOfAMask : Elementwise {
  static void Compute(const Tile& t) {
    const Mask mask(t);
    Compare(mask, t.input[0], t.input[0], CMPMODE::EQ, t.count);
    Not(mask.ReinterpretCast<uint16_t>(), mask.ReinterpretCast<uint16_t>(), 1);  // whole-tile
  }
};

struct BranchesOnNothing : Elementwise {
  static void Compute(const Tile& t) {
    npu_ops::All(Mask(t), t.count);  // uninitialised
  }
};

struct BranchesOnGarbage : Elementwise {
  static void Compute(const Tile& t) {
    const Mask mask(t);
    Compare(mask, t.input[0], Temporary(t), CMPMODE::EQ, t.count);
    npu_ops::All(mask, t.count);  // uninitialised
  }
};

struct FillsAMask : Elementwise {
  static void Compute(const Tile& t) {
    Duplicate(Mask(t).ReinterpretCast<uint16_t>(), uint16_t{1}, t.count / 16);  // mask-use
  }
};

// Touches both outputs and both inputs, whatever is wanted.
struct IgnoresWants : Elementwise {
  static constexpr int kInputs = 2, kOutputs = 2;
  static constexpr uint32_t kReads[] = {0b01, 0b11};

  static void Compute(const Tile& t) {
    Abs(t.output[0], t.input[0], t.count);
    Abs(t.output[0], t.input[1], t.count);
  }
};

// Gives its input, by a longer way if any of it is negative.
struct Branches : Elementwise {
  static void Compute(const Tile& t) {
    const Mask mask(t);
    CompareScalar(mask, t.input[0], 0.0f, CMPMODE::GE, t.count);
    Muls(t.output[0], t.input[0], 1.0f, t.count);
    if (!npu_ops::All(mask, t.count)) Muls(t.output[0], t.input[0], 1.0f, t.count);
  }
};

// in0 * attribute0 + attribute1, through as many temporaries at once as attribute2 says.
struct Affine : Elementwise {
  static constexpr int kAttributes = 3;

  static void Compute(const Tile& t) { Nest(t, t.input[0], t.attribute[2]); }

  static void Nest(const Tile& t, const LocalTensor<float>& value, int depth) {
    if (depth == 0) {
      Muls(t.output[0], value, t.attribute[0], t.count);
      return Adds(t.output[0], t.output[0], t.attribute[1], t.count);
    }
    const Temporary copy(t);
    Muls(copy, value, 1.0f, t.count);
    Nest(t, copy, depth - 1);
  }
};

// Counts how often it is asked for its instructions, as the planner does to price it.
int64_t stages_run = 0;

template <bool kBranches>
struct Scales : Elementwise {
  static constexpr int kAttributes = 1;
  static constexpr bool kBranchesOnAttributes = kBranches;

  static void Compute(const Tile& t) {
    ++stages_run;
    Muls(t.output[0], t.input[0], t.attribute[0], t.count);
  }
};

struct Prints : Elementwise {
  static void Compute(const Tile& t) {
    AscendC::printf("count=%d\n", t.count);
    DumpTensor(t.input[0], 7, 4);
    Muls(t.output[0], t.input[0], 1.0f, t.count);
  }
};

const NpuOpsKernel kKernels[] = {
    NPU_OPS_KERNEL("identity", Identity),
    NPU_OPS_KERNEL("widest", Widest),
    NPU_OPS_KERNEL("inexact", Inexact),
    NPU_OPS_KERNEL("multiply_adds", MultiplyAdds),
    NPU_OPS_KERNEL("writes_its_input", WritesItsInput),
    NPU_OPS_KERNEL("uses_an_empty_tensor", UsesAnEmptyTensor),
    NPU_OPS_KERNEL("relies_on_a_fresh_temporary", ReliesOnAFreshTemporary),
    NPU_OPS_KERNEL("relies_on_an_earlier_temporary", ReliesOnAnEarlierTemporary),
    NPU_OPS_KERNEL("writes_part_of_its_output", WritesPartOfItsOutput),
    NPU_OPS_KERNEL("forgets_its_output", ForgetsItsOutput),
    NPU_OPS_KERNEL("compares_part_into_a_used_mask", ComparesPartIntoAUsedMask),
    NPU_OPS_KERNEL("negates_part_of_a_mask", NegatesPartOfAMask),
    NPU_OPS_KERNEL("branches_on_garbage", BranchesOnGarbage),
    NPU_OPS_KERNEL("branches_on_nothing", BranchesOnNothing),
    NPU_OPS_KERNEL("fills_a_mask", FillsAMask),
    NPU_OPS_KERNEL("ignores_wants", IgnoresWants),
    NPU_OPS_KERNEL("branches", Branches),
    NPU_OPS_KERNEL("affine", Affine),
    NPU_OPS_KERNEL("scales", Scales<false>),
    NPU_OPS_KERNEL("scales_or_branches", Scales<true>),
    NPU_OPS_KERNEL("prints", Prints),
};

}  // namespace

extern "C" int64_t count_stages_run() { return stages_run; }
extern "C" const NpuOpsTable* npu_ops_table() { return TableOf(kKernels); }
