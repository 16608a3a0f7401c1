// Carries out the commands of a row kernel's program.
#ifndef NPU_OPS_PIPELINE_ROWS_COMMANDS_H_
#define NPU_OPS_PIPELINE_ROWS_COMMANDS_H_

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/guard.h"
#include "npu_ops/pipeline/rows/reduce.h"
#include "npu_ops/pipeline/rows/walk.h"

namespace npu_ops::pipeline::rows {

// Runs the stage of a kernel's action by its number. The checker and the planner have their own.
template <typename Kernel>
struct StagesOf {
  static constexpr int kAttributes = Kernel::kAttributes;

  __aicore__ static inline void Run(int32_t action, const Tile<float>& tile, StageCounts) {
    RunAmong(typename Kernel::Actions{}, action, tile);
  }

 private:
  template <typename... Actions>
  __aicore__ static inline void RunAmong(ActionList<Actions...>, int32_t action,
                                         const Tile<float>& tile) {
    (RunIf(action-- == 0, static_cast<typename ActionTraits<Actions>::Stage*>(nullptr), tile), ...);
  }

  template <typename Stage>
  __aicore__ static inline void RunIf(bool is_chosen, const Stage*, const Tile<float>& tile) {
    if (is_chosen) Stage::Compute(tile);
  }
  __aicore__ static inline void RunIf(bool, const void*, const Tile<float>&) {}
};

template <typename Stages>
class Executor {
 public:
  __aicore__ inline Executor(const Step& step, const Bytes& work)
      : step_(step), header_(step.header) {
    bases_[kWork] = As<float>(work);
    const Bytes masks = work[header_.masks * kBlockBytes];
    for (int32_t i = 0; i < header_.mask_count; ++i) tile_.pool.mask[i] = MaskAmong(masks, i);
    for (int32_t i = 0; i < Stages::kAttributes; ++i) tile_.attribute[i] = step.attributes[i];
    tile_.pool.scratch_taken = tile_.pool.masks_taken = 0;
    tile_.result_type = static_cast<NpuOpsDType>(header_.result_type);
#if defined(NPU_OPS_HAS_GUARD)
    core_guard = &guard_;
    guard_.sound = MaskAmong(masks, header_.mask_count);
    guard_.exact = MaskAmong(masks, header_.mask_count + 1);
#endif
  }

  __aicore__ inline void Enter(const Visit& visit, const Bytes& in, const Bytes& out) {
    bases_[kIn] = As<float>(in);
    bases_[kOut] = As<float>(out);
    // A program that keeps nothing has pitches of 0.
    bases_[kKept] = bases_[kWork][visit.piece * header_.kept_pitch];
    bases_[kFolded] = bases_[kWork][visit.piece * header_.folded_pitch];
    bases_[kStashLine] = bases_[kWork][visit.stashed * header_.row_pitch];
  }

  __aicore__ inline void Execute(const Command& command, const Visit& visit) {
    const Shape shape = visit.ShapeOf(header_, command.ShapeIndex());
    const int32_t count = shape.Lanes(), argument = command.Argument();
    const Place* places = command.Places();
    if (command.Operation() == kApply) return RunStage(argument, places, count);
    const Floats to = At(places[0]);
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
        return AscendC::Adds(to, At(places[1]), AsFloat(static_cast<int32_t>(first)), count);
      }
      case kWiden:
        return Widen(Helpers{*this, places + 2}, to, As<uint8_t>(At(places[1])), argument, count);
      case kNarrow:
        return Narrow(Helpers{*this, places + 2}, As<uint8_t>(to), At(places[1]), argument, count);
      case kSpread:
        return SpreadOver(argument, to, At(places[1]), shape, At(places[2]), At(places[3]));
      case kExponential:
        return AscendC::Exp(to, to, count);
      case kReduceAlong:
        return ReduceAlong(argument, to, At(places[1]), shape, At(places[2]));
      case kReduceAcross:
        return ReduceAcross(argument, to, At(places[1]), shape, At(places[2]));
      case kAdd:
        return AscendC::Add(to, to, At(places[1]), count);
      case kMultiply:
        return AscendC::Mul(to, to, At(places[1]), count);
      case kClamp:
        AscendC::Maxs(to, At(places[1]), -kLargest, count);
        return AscendC::Mins(to, to, kLargest, count);
      default:
        return ZeroIfInfinite(to, At(places[1]), count);
    }
  }

 private:
  static constexpr float kLargest = 0x1.fffffep127f;

  // What a conversion borrows.
  struct Helpers {
    const Executor& executor;
    const Place* places;

    __aicore__ inline Floats Scratch(int32_t index) const { return executor.At(places[index]); }
    __aicore__ inline Offsets Ramp() const { return As<uint32_t>(Scratch(kMostWideningScratch)); }
    __aicore__ inline const Bytes& Mask(int32_t index) const {
      return executor.tile_.pool.mask[index];
    }
  };

  __aicore__ static inline float AsFloat(int32_t whole) { return static_cast<float>(whole); }

  __aicore__ inline Floats At(Place place) const {
    return bases_[place >> kOffsetBits][(place & ((1 << kOffsetBits) - 1)) * kBlockLanes];
  }

  __aicore__ inline Bytes MaskAmong(const Bytes& masks, int32_t index) const {
    return First(masks[index * header_.mask_bytes], header_.mask_bytes);
  }

  __aicore__ inline void RunStage(int32_t action, const Place* places, int32_t count) {
    const StageCounts counts{*places++};
    for (int32_t i = 0; i < counts.Inputs(); ++i) tile_.input[i] = First(At(*places++), count);
    for (int32_t i = 0; i < counts.Outputs(); ++i) tile_.output[i] = First(At(*places++), count);
    for (int32_t i = 0; i < counts.Temporaries(); ++i) {
      tile_.pool.scratch[i] = First(At(*places++), count);
    }
#if defined(NPU_OPS_HAS_GUARD)
    guard_.needed = counts.IsGuarded();
    if (guard_.needed) guard_.spare = First(At(*places), count);
#endif
    tile_.count = count;
    tile_.wanted = (1u << counts.Outputs()) - 1;
    Stages::Run(action, tile_, counts);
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
  Floats bases_[kBases];
  Tile<float> tile_;
  Guard guard_;
};

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_COMMANDS_H_
