// Carries out the commands of a row kernel's program.
#ifndef NPU_OPS_PIPELINE_ROWS_COMMANDS_H_
#define NPU_OPS_PIPELINE_ROWS_COMMANDS_H_

#include "npu_ops/arithmetic.h"
#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/guard.h"
#include "npu_ops/pipeline/plain_forms.h"
#include "npu_ops/pipeline/rows/reduce.h"
#include "npu_ops/pipeline/rows/walk.h"

namespace npu_ops::pipeline::rows {

// Where a program's places are, during one visit.
class Bases {
 public:
  __aicore__ inline Bases(const Header& header, const Bytes& work) : header_(header) {
    for (Floats& base : bases_) base = As<float>(work);
  }

  __aicore__ inline void Enter(const Visit& visit, const Bytes& in, const Bytes& out) {
    bases_[kIn] = As<float>(in);
    bases_[kOut] = As<float>(out);
    if (header_.parts.extent == 1) return;
    // A program that keeps nothing has pitches of 0.
    bases_[kKept] = bases_[kWork][visit.piece * header_.kept_pitch];
    bases_[kFolded] = bases_[kWork][visit.piece * header_.folded_pitch];
    bases_[kStashLine] = bases_[kWork][visit.stashed * header_.row_pitch];
  }

  __aicore__ inline Floats operator[](Place place) const {
    return bases_[place >> kOffsetBits][(place & ((1 << kOffsetBits) - 1)) * kBlockLanes];
  }

  __aicore__ inline Bytes Mask(int32_t index) const {
    const Bytes work = As<uint8_t>(bases_[kWork]);
    return First(work[header_.masks * kBlockBytes + index * header_.mask_bytes],
                 header_.mask_bytes);
  }

 private:
  const Header& header_;
  Floats bases_[kBases];
};

// A command to apply a stage. The stage's Tile is a local variable that is filled without a loop,
// so the compiler drops every tensor that the stage does not use.
struct StageCall {
  const Step& step;
  const Bases& bases;
  StageCounts counts;
  const Place* places;
  int32_t lanes;

  template <int kAttributes>
  __aicore__ inline void Fill(Tile<float>& tile, int32_t inputs, int32_t outputs) const {
    FillFrom<kAttributes, 0>(tile, inputs, outputs);
    tile.pool.scratch_taken = tile.pool.masks_taken = 0;
    tile.count = lanes;
    tile.wanted = (1u << outputs) - 1;
    tile.result_type = static_cast<NpuOpsDType>(step.header.result_type);
  }

  __aicore__ inline Floats Tensor(int32_t index) const {
    return First(bases[places[index]], lanes);
  }

 private:
  template <int kAttributes, int kIndex>
  __aicore__ inline void FillFrom(Tile<float>& tile, int32_t inputs, int32_t outputs) const {
    if constexpr (kIndex < NPU_OPS_MAX_INPUTS) {
      if (kIndex < inputs) tile.input[kIndex] = Tensor(kIndex);
    }
    if constexpr (kIndex < NPU_OPS_MAX_OUTPUTS) {
      if (kIndex < outputs) tile.output[kIndex] = Tensor(inputs + kIndex);
    }
    if constexpr (kIndex < NPU_OPS_MAX_SCRATCH) {
      if (kIndex < counts.Temporaries())
        tile.pool.scratch[kIndex] = Tensor(inputs + outputs + kIndex);
    }
    if constexpr (kIndex < NPU_OPS_MAX_MASKS) {
      if (kIndex < step.header.mask_count) tile.pool.mask[kIndex] = bases.Mask(kIndex);
    }
    if constexpr (kIndex < kAttributes) tile.attribute[kIndex] = step.attributes[kIndex];
    if constexpr (kIndex + 1 < NPU_OPS_MAX_ATTRIBUTES) {
      FillFrom<kAttributes, kIndex + 1>(tile, inputs, outputs);
    }
  }
};

// Runs the stage of a kernel's action by its number. The checker and the planner have their own.
template <typename Kernel>
struct StagesOf {
  __aicore__ static inline void Run(int32_t action, const StageCall& call) {
    RunAmong(typename Kernel::Actions{}, action, call);
  }

 private:
  template <typename... Actions>
  __aicore__ static inline void RunAmong(ActionList<Actions...>, int32_t action,
                                         const StageCall& call) {
    static_cast<void>(
        (RunIf(action-- == 0, static_cast<typename ActionTraits<Actions>::Stage*>(nullptr), call) ||
         ...));
  }

  template <typename Stage>
  __aicore__ static inline bool RunIf(bool is_chosen, const Stage*, const StageCall& call) {
    if (!is_chosen) return false;
    Tile<float> tile;
    call.Fill<Kernel::kAttributes>(tile, Stage::kInputs, Stage::kOutputs);
    Stage::Compute(tile);
    return true;
  }
  __aicore__ static inline bool RunIf(bool, const void*, const StageCall&) { return false; }
};

template <typename Stages>
class Executor {
 public:
  __aicore__ inline Executor(const Step& step, const Bytes& work)
      : step_(step), header_(step.header), at_(step.header, work), shapes_(step.header) {
#if defined(NPU_OPS_HAS_GUARD)
    core_guard = &guard_;
    guard_.sound = at_.Mask(header_.mask_count);
    guard_.exact = at_.Mask(header_.mask_count + 1);
#endif
  }

  __aicore__ inline const Shapes& shapes() const { return shapes_; }

  __aicore__ inline void Enter(const Visit& visit, const Bytes& in, const Bytes& out) {
    at_.Enter(visit, in, out);
    shapes_.Follow(visit);
    if ((visit.now & kStashCloses) != 0) shapes_.CloseStash(visit);
  }

  __aicore__ inline void Execute(const Command& command, const Visit& visit) {
    const Shape& shape = shapes_[command.ShapeIndex()];
    const int32_t count = shape.lanes, argument = command.Argument();
    const Place* places = command.Places();
    if (command.Operation() == kApply) {
      return RunStage(argument, {step_, at_, {places[0]}, places + 1, count});
    }
    const Floats to = at_[places[0]];
    switch (command.Operation()) {
      case kFill:
        return AscendC::Duplicate(As<uint32_t>(to),
                                  static_cast<uint32_t>(step_.transfers[argument].address), count);
      case kRamp:
        return BuildRamp(As<uint32_t>(to), count);
      case kNumberLanes:
        return NumberLanes(to, shape);
      case kPosition: {
        const int64_t first = visit.turns[kInner] * header_.piece_steps[kInner] +
                              visit.turns[kOuter] * header_.piece_steps[kOuter];
        return AscendC::Adds(to, at_[places[1]], AsFloat(static_cast<int32_t>(first)), count);
      }
      case kWiden:
        return Widen(Helpers{at_, places + 2}, to, As<uint8_t>(at_[places[1]]), argument, count);
      case kNarrow:
        return Narrow(Helpers{at_, places + 2}, As<uint8_t>(to), at_[places[1]], argument, count);
      case kSpread:
        return SpreadOver(argument, to, at_[places[1]], shape, at_[places[2]], at_[places[3]]);
      case kExponential:
        return argument ? AscendC::Exp(to, to, count) : ExpInRange(to, to, count);
      case kReduceAlong:
        return ReduceAlong(argument, to, at_[places[1]], shape, at_[places[2]]);
      case kReduceAcross:
        return ReduceAcross(argument, to, at_[places[1]], shape, at_[places[2]]);
      case kCombine:
        return Combine(argument, to, at_[places[1]], at_[places[2]], count);
      case kCount:
        return AscendC::Duplicate(to, argument == kOfRow ? header_.row_length : PieceLength(),
                                  count);
      case kClamp:
        AscendC::Maxs(to, at_[places[1]], -kLargest, count);
        return AscendC::Mins(to, to, kLargest, count);
      default:
        return ZeroIfInfinite(to, at_[places[1]], count);
    }
  }

 private:
  static constexpr float kLargest = 0x1.fffffep127f;

  // What a conversion borrows.
  struct Helpers {
    const Bases& at;
    const Place* places;

    __aicore__ inline Floats Scratch(int32_t index) const { return at[places[index]]; }
    __aicore__ inline Offsets Ramp() const { return As<uint32_t>(Scratch(kMostWideningScratch)); }
    __aicore__ inline Bytes Mask(int32_t index) const { return at.Mask(index); }
  };

  __aicore__ static inline float AsFloat(int32_t whole) { return static_cast<float>(whole); }

  __aicore__ inline float PieceLength() const {
    const Shape& slab = shapes_[kSlab];
    return AsFloat((header_.width_loop == kBand ? 1 : slab.width) *
                   (header_.line_loop == kBand ? 1 : slab.lines));
  }

  __aicore__ inline void RunStage(int32_t action, const StageCall& call) {
#if defined(NPU_OPS_HAS_GUARD)
    const StageCounts counts = call.counts;
    guard_.needed = counts.IsGuarded();
    if (guard_.needed)
      guard_.spare = call.Tensor(counts.Inputs() + counts.Outputs() + counts.Temporaries());
#endif
    Stages::Run(action, call);
  }

  // On a 950 the only divisors are counts, so it flushes no quotient but a mean below 2^-126.
  __aicore__ inline void Combine(int32_t how, const Floats& to, const Floats& a, const Floats& b,
                                 int32_t count) const {
    if (how == kPlus) return AscendC::Add(to, a, b, count);
    if (how == kTimes) return AscendC::Mul(to, a, b, count);
    if (how == kMinus) return AscendC::Sub(to, a, b, count);
    if (how == kSize) return AscendC::Abs(to, a, count);
    DivInRange(to, a, b, count);
  }

  __aicore__ inline void NumberLanes(const Floats& to, const Shape& shape) const {
    BuildRamp(As<uint32_t>(to), shape.pitch);
    AscendC::Cast(to, As<int32_t>(to), AscendC::RoundMode::CAST_RINT, shape.pitch);
    AscendC::Muls(to, to, 0.25f * AsFloat(header_.lane_step), shape.pitch);
    for (int32_t done = 1; done < shape.lines; done *= 2) {
      AscendC::Adds(to[done * shape.pitch], to, AsFloat(done * header_.line_step),
                    Smaller(done, shape.lines - done) * shape.pitch);
    }
  }

  // As integers, a size less the bits of infinity is 0 only for an infinity. That chooses a factor
  // of 0 or 1 for the value's own bits, and takes no mask.
  __aicore__ inline void ZeroIfInfinite(const Floats& to, const Floats& from, int32_t count) const {
    const AscendC::LocalTensor<int32_t> bits = As<int32_t>(to);
    AscendC::ShiftLeft(As<uint32_t>(to), As<uint32_t>(from), 1u, count);
    AscendC::Adds(bits, bits, int32_t{1} << 24, count);
    AscendC::ShiftRight(As<uint32_t>(to), As<uint32_t>(to), 1u, count);
    AscendC::Mins(bits, bits, int32_t{1}, count);
    AscendC::Mul(bits, bits, As<int32_t>(from), count);
  }

  const Step& step_;
  const Header& header_;
  Bases at_;
  Shapes shapes_;
  Guard guard_;
};

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_COMMANDS_H_
