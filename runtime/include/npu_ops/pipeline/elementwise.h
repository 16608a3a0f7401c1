// One core's share of an elementwise launch. Two queues of two buffers each let the copy in of
// one tile, the arithmetic of the one before and the copy out of the one before that overlap.
#ifndef NPU_OPS_PIPELINE_ELEMENTWISE_H_
#define NPU_OPS_PIPELINE_ELEMENTWISE_H_

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/sums.h"

namespace npu_ops::pipeline {

template <typename Kernel>
class ElementwiseCore {
 public:
  __aicore__ inline ElementwiseCore(const Tiling& tiling, AscendC::TPipe& pipe)
      : tiling_(tiling), work_{tiling, {}} {
    pipe.InitBuffer(in_queue_, 2, tiling.in_bytes);
    pipe.InitBuffer(out_queue_, 2, tiling.out_bytes);
    pipe.InitBuffer(work_buffer_, tiling.work_bytes);
    work_.buffer = work_buffer_.template Get<uint8_t>();
    Prepare();
  }

  __aicore__ inline void Run() {
    const int64_t parts = tiling_.groups * tiling_.parts;
    const int64_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum();
    const int64_t first_part = ShareStart(parts, core, cores);
    const int64_t end_part = ShareStart(parts, core + 1, cores);
    const int64_t first_tile = FirstTile(first_part);
    for (int64_t part = first_part; part < end_part; ++part) {
      const int64_t begin = FirstTile(part), end = FirstTile(part + 1);
      for (int64_t tile = begin; tile < end; ++tile) {
        Turn turn{Place(tiling_, tile, part % tiling_.parts), 0, 0, 0};
        for (int32_t i = 0; i < Kernel::kInputs; ++i) {
          const Stream& input = tiling_.inputs[i];
          if (input.route == Route::kAbsent || input.route == Route::kScalar) continue;
          if (tile == first_tile || tile % input.run == 0) turn.loads |= 1u << i;
        }
        for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
          const Stream& output = tiling_.outputs[i];
          if (output.route == Route::kAbsent) continue;
          if (tile == begin || tile % output.run == 0) turn.opens |= 1u << i;
          if (tile + 1 == end || (tile + 1) % output.run == 0) turn.stores |= 1u << i;
        }
        CopyIn(turn);
        Compute(turn);
        CopyOut(turn);
      }
    }
  }

 private:
  // What happens at one tile, with a bit for each operand.
  struct Turn {
    Place place;
    uint32_t loads, opens, stores;
  };

  __aicore__ static inline bool Has(uint32_t bits, int32_t i) { return (bits >> i & 1) != 0; }

  __aicore__ inline int64_t FirstTile(int64_t part) const {
    const int64_t grains = tiling_.group_tiles / tiling_.grain;
    return part / tiling_.parts * tiling_.group_tiles +
           ShareStart(grains, part % tiling_.parts, tiling_.parts) * tiling_.grain;
  }

  __aicore__ inline void Prepare() {
    if (tiling_.ramp != kNone) BuildRamp(work_);
    for (int32_t k = 0; k < tiling_.tile_rank; ++k) {
      if (tiling_.tile_axes[k].mask != kNone) BuildShortTileMask(work_, k);
    }
    for (int32_t i = 0; i < Kernel::kInputs; ++i) {
      const Stream& input = tiling_.inputs[i];
      if (input.route == Route::kScalar) {
        AscendC::Duplicate(work_.Chunk(input.values), input.scalar, tiling_.chunk);
      } else if (input.route == Route::kHeld && input.table != kNone) {
        BuildInputTable(work_, input);
      }
    }
    tile_.wanted = 0;
    for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
      const Stream& output = tiling_.outputs[i];
      if (output.route != Route::kAbsent) tile_.wanted |= 1u << i;
      if (output.route == Route::kHeld) BuildOutputTables(work_, output);
      sums_ = sums_ || output.summed != 0;
    }
    for (int32_t i = 0; i < tiling_.temporary_count; ++i) {
      tile_.scratch[i] = work_.Scratch(i);
    }
    for (int32_t i = 0; i < tiling_.mask_count; ++i) tile_.mask[i] = work_.Mask(i);
    for (int32_t i = 0; i < Kernel::kAttributes; ++i) tile_.attribute[i] = tiling_.attributes[i];
    tile_.scratch_taken = Kernel::kScratch;
    tile_.masks_taken = Kernel::kMasks;
    tile_.result_type = tile_.format = static_cast<NpuOpsDType>(tiling_.format);
  }

  __aicore__ inline void CopyIn(const Turn& turn) {
    const Bytes in = in_queue_.template AllocTensor<uint8_t>();
    for (int32_t i = 0; i < Kernel::kInputs; ++i) {
      if (Has(turn.loads, i)) CopyTile<true>(tiling_, tiling_.inputs[i], turn.place, in);
    }
    in_queue_.EnQue(in);
  }

  __aicore__ inline void CopyOut(const Turn& turn) {
    Bytes out = out_queue_.template DeQue<uint8_t>();
    for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
      if (Has(turn.stores, i)) CopyTile<false>(tiling_, tiling_.outputs[i], turn.place, out);
    }
    out_queue_.FreeTensor(out);
  }

  __aicore__ inline void Compute(const Turn& turn) {
    Bytes in = in_queue_.template DeQue<uint8_t>();
    const Bytes out = out_queue_.template AllocTensor<uint8_t>();
    for (int32_t i = 0; i < Kernel::kInputs; ++i) {
      const Stream& input = tiling_.inputs[i];
      if (input.route == Route::kHeld && Has(turn.loads, i)) Hold(input, Slot(in, input));
    }
    const int32_t lanes = RoundUp(sums_ ? tiling_.lanes : UsedLanes(turn.place), kRepeatLanes);
    for (int32_t first = 0; first < lanes; first += tiling_.chunk) {
      ComputeChunk(turn, in, out, first, Smaller(tiling_.chunk, lanes - first));
    }
    in_queue_.FreeTensor(in);
    for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
      const Stream& output = tiling_.outputs[i];
      if (output.route == Route::kHeld && Has(turn.stores, i)) Release(output, Slot(out, output));
    }
    out_queue_.EnQue(out);
  }

  __aicore__ inline int32_t UsedLanes(const Place& place) const {
    int32_t last = 0;
    for (int32_t k = 0; k < tiling_.tile_rank; ++k) {
      last += (place.extents[k] - 1) * tiling_.tile_axes[k].pitch;
    }
    return last + 1;
  }

  __aicore__ inline Floats ChunkOf(const Stream& stream, const Bytes& buffer, int32_t first) const {
    if (stream.route == Route::kDirect) {
      return Slice<float>(Slot(buffer, stream), 4 * first, tile_.count);
    }
    return work_.At(stream.values + (stream.route == Route::kHeld ? 4 * first : 0), tile_.count);
  }

  __aicore__ inline void ComputeChunk(const Turn& turn, const Bytes& in, const Bytes& out,
                                      int32_t first, int32_t count) {
    tile_.count = count;
    for (int32_t i = 0; i < Kernel::kInputs; ++i) {
      const Stream& input = tiling_.inputs[i];
      if (input.route == Route::kAbsent) continue;
      tile_.input[i] = ChunkOf(input, in, first);
      if (input.route == Route::kCast) {
        const Bytes raw = Slot(in, input)[first * input.element_bytes];
        Widen(work_, tile_.input[i], raw, input.dtype, count);
      }
    }
    for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
      if (!tile_.Wants(i)) continue;
      const Stream& output = tiling_.outputs[i];
      tile_.output[i] =
          Has(turn.opens, i) ? ChunkOf(output, out, first) : work_.Chunk(output.addend);
    }
    if (tiling_.only_sums != 0) {
      Move(tile_.output[0], tile_.input[0], count);
    } else {
      Kernel::Compute(tile_);
    }
    for (int32_t i = 0; i < Kernel::kOutputs; ++i) {
      const Stream& output = tiling_.outputs[i];
      if (output.route == Route::kCast) {
        const Bytes raw = Slot(out, output)[first * output.element_bytes];
        Narrow(work_, raw, tile_.output[i], output.dtype, count);
      } else if (output.summed != 0) {
        Accumulate(work_, output, turn.place, Has(turn.opens, i), first, count);
      }
    }
  }

  // From an input's slot to its lanes.
  __aicore__ inline void Hold(const Stream& input, const Bytes& slot) {
    const Floats lanes = work_.Lanes(input.values);
    Floats wide = As<float>(slot);
    if (input.table == kNone || input.dtype != NPU_OPS_FLOAT32) {
      wide = input.table == kNone ? lanes : work_.Spare();
      for (int32_t first = 0; first < input.staged; first += tiling_.chunk) {
        Widen(work_, wide[first], slot[first * input.element_bytes], input.dtype,
              Smaller(tiling_.chunk, input.staged - first));
      }
    }
    if (input.table != kNone) Rearrange(work_, lanes, wide, input.table, 0, tiling_.lanes);
  }

  // From an output's lanes to its slot.
  __aicore__ inline void Release(const Stream& output, const Bytes& slot) {
    const Floats results = Fold(work_, output);
    if (output.table == kNone) return Narrow(work_, slot, results, output.dtype, output.staged);
    if (output.dtype == NPU_OPS_FLOAT32) {
      return Rearrange(work_, As<float>(slot), results, output.table, 0, output.staged);
    }
    for (int32_t first = 0; first < output.staged; first += tiling_.chunk) {
      const int32_t count = Smaller(tiling_.chunk, output.staged - first);
      Rearrange(work_, work_.Scratch(1), results, output.table, first, count);
      Narrow(work_, slot[first * output.element_bytes], work_.Scratch(1), output.dtype, count);
    }
  }

  const Tiling& tiling_;
  AscendC::TQue<AscendC::TPosition::VECIN, 1> in_queue_;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> out_queue_;
  AscendC::TBuf<AscendC::TPosition::VECCALC> work_buffer_;
  Work work_;
  Tile<float> tile_;
  bool sums_ = false;
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_ELEMENTWISE_H_
