// The offset tables with which Gather broadcasts, transposes and closes gaps, and the masks of
// short tiles. A core builds them once, since every tile is laid out as a whole one.
#ifndef NPU_OPS_PIPELINE_TABLES_H_
#define NPU_OPS_PIPELINE_TABLES_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

constexpr int32_t kTableScratch = 3;

// Takes a position in one layout to a position in another.
struct Mapping {
  int32_t rank = 0;
  int32_t from[kTileRank];  // pitches, ascending
  int32_t to[kTileRank];

  __aicore__ inline void Append(int32_t from_pitch, int32_t to_pitch) {
    from[rank] = from_pitch;
    to[rank++] = to_pitch;
  }
};

__aicore__ inline int32_t WholeExtent(const Tiling& tiling, int32_t tile_axis) {
  return tiling.cuts[tiling.tile_axes[tile_axis].axis].extent;
}

__aicore__ inline bool SumsAlong(const Tiling& tiling, const Stream& stream, int32_t tile_axis) {
  return (stream.summed >> tiling.tile_axes[tile_axis].axis & 1) != 0;
}

__aicore__ inline void BuildRamp(const Work& work) {
  const AscendC::LocalTensor<int32_t> ramp = As<int32_t>(work.Ramp());
  for (int32_t lane = 0; lane < 8; ++lane) {
    uint64_t only[2] = {uint64_t{1} << lane, 0};
    AscendC::Duplicate(ramp, 4 * lane, only, 1, 1, 8);
  }
  for (int32_t done = 8; done < work.tiling.chunk; done *= 2) {
    AscendC::Adds(ramp[done], ramp, 4 * done, Smaller(done, work.tiling.chunk - done));
  }
}

// Maps `count` positions from `first` on. There is no integer division, but positions are small
// enough for floats to be exact, and an added half keeps each quotient clear of a whole number.
__aicore__ inline Floats MapChunk(const Work& work, const Mapping& mapping, int32_t first,
                                  int32_t count) {
  const Floats mapped = work.Scratch(0), rest = work.Scratch(1), digit = work.Scratch(2);
  AscendC::Cast(rest, As<int32_t>(work.Ramp()), AscendC::RoundMode::CAST_RINT, count);
  AscendC::Muls(rest, rest, 0.25f, count);
  AscendC::Adds(rest, rest, static_cast<float>(first) + 0.5f, count);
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

// A table of `size` offsets into `source_size` floats. Padding maps to any one of them.
__aicore__ inline void BuildTable(const Work& work, int32_t offset, const Mapping& mapping,
                                  int32_t size, int32_t source_size) {
  const AscendC::LocalTensor<int32_t> table = work.At<int32_t>(offset, size);
  for (int32_t first = 0; first < size; first += work.tiling.chunk) {
    const int32_t count = Smaller(work.tiling.chunk, size - first);
    const Floats mapped = MapChunk(work, mapping, first, count);
    AscendC::Mins(mapped, mapped, static_cast<float>(source_size - 1), count);
    AscendC::Muls(mapped, mapped, 4.0f, count);
    AscendC::Cast(table[first], mapped, AscendC::RoundMode::CAST_RINT, count);
  }
}

__aicore__ inline void BuildInputTable(const Work& work, const Stream& input) {
  const Tiling& tiling = work.tiling;
  Mapping mapping;
  for (int32_t k = 0; k < tiling.tile_rank; ++k) {
    mapping.Append(tiling.tile_axes[k].pitch, input.pitch[k]);
  }
  BuildTable(work, input.table, mapping, tiling.lanes, input.staged);
}

__aicore__ inline void BuildOutputTables(const Work& work, const Stream& output) {
  const Tiling& tiling = work.tiling;
  Mapping fold;
  int32_t folded_pitch[kTileRank];
  int32_t pitch = 1;
  for (int32_t summed = 0; summed < 2; ++summed) {
    for (int32_t k = 0; k < tiling.tile_rank; ++k) {
      if (SumsAlong(tiling, output, k) != (summed == 1)) continue;
      fold.Append(pitch, tiling.tile_axes[k].pitch);
      folded_pitch[k] = pitch;
      pitch *= WholeExtent(tiling, k);
    }
  }
  if (output.fold_table != kNone) {
    BuildTable(work, output.fold_table, fold, tiling.lanes, tiling.lanes);
  }
  if (output.table != kNone) {
    Mapping mapping;
    for (int32_t i = 0; i < output.moving_axes; ++i) {
      mapping.Append(output.pitch[output.order[i]], folded_pitch[output.order[i]]);
    }
    BuildTable(work, output.table, mapping, output.staged, output.kept);
  }
}

__aicore__ inline Bytes ShortTileMask(const Work& work, int32_t tile_axis, int32_t first_lane) {
  const Tiling& tiling = work.tiling;
  return work.At<uint8_t>(tiling.tile_axes[tile_axis].mask,
                          MaskBytes(tiling.lanes))[first_lane / 8];
}

__aicore__ inline void BuildShortTileMask(const Work& work, int32_t tile_axis) {
  const Tiling& tiling = work.tiling;
  Mapping coordinate;
  for (int32_t k = 0; k < tiling.tile_rank; ++k) {
    coordinate.Append(tiling.tile_axes[k].pitch, k == tile_axis ? 1 : 0);
  }
  const Cut& cut = tiling.cuts[tiling.tile_axes[tile_axis].axis];
  const float extent = static_cast<float>(Extent(cut, cut.count - 1));
  for (int32_t first = 0; first < tiling.lanes; first += tiling.chunk) {
    const int32_t count = Smaller(tiling.chunk, RoundUp(tiling.lanes - first, kRepeatLanes));
    AscendC::CompareScalar(ShortTileMask(work, tile_axis, first),
                           MapChunk(work, coordinate, first, count), extent, AscendC::CMPMODE::LT,
                           count);
  }
}

// to[i] = from[table[first + i]], in pieces because Gather takes at most 255 repeats.
__aicore__ inline void Rearrange(const Work& work, const Floats& to, const Floats& from,
                                 int32_t table, int32_t first, int32_t count) {
  const Offsets offsets = work.At<uint32_t>(table + 4 * first, count);
  for (int32_t done = 0; done < count; done += work.tiling.chunk) {
    AscendC::Gather(to[done], from, offsets[done], 0, Smaller(work.tiling.chunk, count - done));
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_TABLES_H_
