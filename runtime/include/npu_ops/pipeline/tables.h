// The offset tables with which Gather broadcasts, transposes and closes gaps, and the masks of
// short slabs. A core builds them once, since every slab is laid out as a whole one.
#ifndef NPU_OPS_PIPELINE_TABLES_H_
#define NPU_OPS_PIPELINE_TABLES_H_

#include "npu_ops/pipeline/lines.h"

namespace npu_ops::pipeline {

constexpr int32_t kTablePieces = 4;  // that building takes of the temporaries' space
constexpr int32_t kLongestGather = 128 * kRepeatLanes;

// Takes a position in one layout to a position in another.
struct Mapping {
  int32_t rank = 0;
  int32_t from[kSlabRank + 1];  // pitches, ascending; a record's fields are one more axis
  int32_t to[kSlabRank + 1];

  __aicore__ inline void Append(int32_t from_pitch, int32_t to_pitch) {
    from[rank] = from_pitch;
    to[rank++] = to_pitch;
  }
};

// The pitch of the slab's axis `k` once each line is cut down to its seed.
__aicore__ inline int32_t SeedPitch(const Tiling& tiling, const Period& period, int32_t k) {
  const int32_t pitch = tiling.axes[k].pitch;
  if (period.seed == 0 || k <= period.axis) return pitch;
  return pitch / tiling.axes[period.axis + 1].pitch * period.seed;
}

__aicore__ inline int32_t SeedExtent(const Tiling& tiling, const Period& period, int32_t k) {
  const SlabAxis& axis = tiling.axes[k];
  return period.seed != 0 && k == period.axis ? period.seed / axis.pitch : axis.extent;
}

__aicore__ inline int32_t SeedLanes(const Tiling& tiling, const Period& period) {
  return period.seed == 0 ? tiling.lanes : Lines(tiling, period).count * period.seed;
}

// The slabs of a record's fields lie one after another, so that one Gather serves them all.
__aicore__ inline int32_t FieldPitch(const Tiling& tiling) {
  return RoundUp(tiling.lanes, kRepeatLanes);
}

__aicore__ inline int32_t GatheredLanes(const Tiling& tiling, const Passage& input) {
  return (input.staging.fields - 1) * FieldPitch(tiling) + SeedLanes(tiling, input.period);
}

__aicore__ inline bool SumsAlong(const Tiling& tiling, uint32_t summed_axes, int32_t k) {
  return Has(summed_axes, tiling.axes[k].axis);
}

__aicore__ inline Bytes ShortSlabMask(const Work& work, int32_t k, int32_t first_lane) {
  return work.From<uint8_t>(work.step.tiling->axes[k].mask)[first_lane / 8];
}

class TableBuilder {
 public:
  __aicore__ inline explicit TableBuilder(const Work& work)
      : work_(work), step_(work.step), tiling_(*work.step.tiling), piece_(tiling_.table_piece) {}

  __aicore__ inline void BuildAll() const {
    if (piece_ == 0) return;
    BuildRamp(As<uint32_t>(Piece(3)), piece_);
    AscendC::Cast(Piece(3), As<int32_t>(Piece(3)), AscendC::RoundMode::CAST_RINT, piece_);
    AscendC::Muls(Piece(3), Piece(3), 0.25f, piece_);
    for (int32_t k = 0; k < tiling_.slab_rank; ++k) {
      if (tiling_.axes[k].mask != kNone) BuildShortSlabMask(k);
    }
    for (int32_t i = 0; i < step_.inputs; ++i) {
      if (step_.operands[i].route == kHeld) BuildForInput(step_.passages[i]);
    }
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (step_.Output(i).route != kHeld) continue;
      BuildForOutput(step_.passages[step_.inputs + i], step_.sums[i]);
    }
  }

 private:
  __aicore__ inline Floats Piece(int32_t index) const {
    return First(work_.From(step_.buffers->temporaries)[index * piece_], piece_);
  }

  // Maps `count` positions from `first` on. There is no integer division, but positions are small
  // enough for floats to be exact, and an added half keeps each quotient clear of a whole number.
  __aicore__ inline Floats Map(const Mapping& mapping, int32_t first, int32_t count) const {
    const Floats mapped = Piece(0), rest = Piece(1), digit = Piece(2);
    AscendC::Adds(rest, Piece(3), static_cast<float>(first) + 0.5f, count);
    AscendC::Duplicate(mapped, 0.0f, count);
    for (int32_t axis = mapping.rank - 1; axis >= 0; --axis) {
      const float pitch = static_cast<float>(mapping.from[axis]);
      AscendC::Muls(digit, rest, 1.0f / pitch, count);
      AscendC::Cast(As<int32_t>(digit), digit, AscendC::RoundMode::CAST_FLOOR, count);
      AscendC::Cast(digit, As<int32_t>(digit), AscendC::RoundMode::CAST_RINT, count);
      AscendC::Axpy(rest, digit, -pitch, count);
      AscendC::Axpy(mapped, digit, static_cast<float>(mapping.to[axis]), count);
    }
    return mapped;
  }

  // At least `size` offsets into `source_size` floats. Padding maps to any one of them.
  __aicore__ inline void Build(Offset table, const Mapping& mapping, int32_t size,
                               int32_t source_size) const {
    if (table == kNone) return;
    for (int32_t first = 0; first < size; first += piece_) {
      const int32_t count = Smaller(piece_, RoundUp(size - first, kRepeatLanes));
      const Floats mapped = Map(mapping, first, count);
      AscendC::Mins(mapped, mapped, static_cast<float>(source_size - 1), count);
      AscendC::Muls(mapped, mapped, 4.0f, count);
      AscendC::Cast(work_.From<int32_t>(table)[first], mapped, AscendC::RoundMode::CAST_RINT,
                    count);
    }
  }

  __aicore__ inline void BuildForInput(const Passage& input) const {
    Mapping mapping;
    for (int32_t k = 0; k < tiling_.slab_rank; ++k) {
      mapping.Append(SeedPitch(tiling_, input.period, k), input.staging.pitch[k]);
    }
    if (input.staging.fields > 1) mapping.Append(FieldPitch(tiling_), 1);
    Build(input.table, mapping, GatheredLanes(tiling_, input), input.staging.elements);
  }

  __aicore__ inline void BuildForOutput(const Passage& output, const Sums& sums) const {
    Mapping fold;
    int32_t folded_pitch[kSlabRank];
    for (int32_t summed = 0; summed < 2; ++summed) {
      int32_t pitch = summed == 0 ? 1 : sums.kept;
      for (int32_t k = 0; k < tiling_.slab_rank; ++k) {
        if (SumsAlong(tiling_, sums.axes, k) != (summed == 1)) continue;
        fold.Append(pitch, tiling_.axes[k].pitch);
        folded_pitch[k] = sums.terms > 1 ? pitch : tiling_.axes[k].pitch;
        pitch *= SeedExtent(tiling_, output.period, k);
      }
    }
    Build(sums.fold_table, fold, sums.terms * sums.kept, tiling_.lanes);

    const Staging& staging = output.staging;
    Mapping mapping;
    if (staging.fields > 1) mapping.Append(1, FieldPitch(tiling_));
    for (int32_t i = 0; i < staging.moving_axes; ++i) {
      mapping.Append(staging.pitch[staging.order[i]], folded_pitch[staging.order[i]]);
    }
    Build(output.table, mapping, staging.elements, sums.kept);
  }

  __aicore__ inline void BuildShortSlabMask(int32_t short_axis) const {
    Mapping coordinate;
    for (int32_t k = short_axis; k < tiling_.slab_rank; ++k) {
      coordinate.Append(tiling_.axes[k].pitch, k == short_axis ? 1 : 0);
    }
    const float extent = static_cast<float>(static_cast<int32_t>(tiling_.axes[short_axis].last));
    for (int32_t first = 0; first < tiling_.lanes; first += piece_) {
      const int32_t count = Smaller(piece_, RoundUp(tiling_.lanes - first, kRepeatLanes));
      AscendC::CompareScalar(ShortSlabMask(work_, short_axis, first), Map(coordinate, first, count),
                             extent, AscendC::CMPMODE::LT, count);
    }
  }

  const Work& work_;
  const StepView& step_;
  const Tiling& tiling_;
  const int32_t piece_;
};

// The floats that Gather's source takes, if it holds `size` and gives `count`. Huawei's checks want
// it to have a block for each repeat, and seven more.
__aicore__ inline int32_t GatherSourceLanes(int32_t size, int32_t count) {
  const int32_t least = (RoundUp(count, kRepeatLanes) / kRepeatLanes + 7) * kBlockLanes;
  return RoundUp(size > least ? size : least, kRepeatLanes);
}

// to[i] = from[table[i]], for whole repeats.
__aicore__ inline void Rearrange(const Floats& to, const Floats& from, int32_t size,
                                 const Offsets& table, int32_t count) {
  for (int32_t done = 0; done < count; done += kLongestGather) {
    AscendC::Gather(to[done], First(from, GatherSourceLanes(size, count)), table[done], 0,
                    Smaller(kLongestGather, RoundUp(count - done, kRepeatLanes)));
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_TABLES_H_
