// What every elementwise program has: queues, and the run of a compute stage on a chunk.
#ifndef NPU_OPS_PIPELINE_CORE_H_
#define NPU_OPS_PIPELINE_CORE_H_

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/guard.h"

namespace npu_ops::pipeline {

// With two buffers each, the copy in of one tile, the arithmetic of the one before and the copy out
// of the one before that overlap. A copy in is issued a tile ahead, since a kernel that branches on
// its data holds up the scalar unit.
struct Queues {
  AscendC::TQue<AscendC::TPosition::VECIN, 2> in;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> out;
  AscendC::TBuf<AscendC::TPosition::VECCALC> work;

  __aicore__ inline Queues(AscendC::TPipe& pipe, const Buffers& buffers) {
    pipe.InitBuffer(in, 2, buffers.in_bytes);
    pipe.InitBuffer(out, 2, buffers.out_bytes);
    pipe.InitBuffer(work, buffers.work_bytes);
  }
};

__aicore__ inline bool IsInMemory(const Placement& operand) { return operand.route > kScalar; }

template <typename Kernel>
class ChunkRunner {
 public:
  __aicore__ inline explicit ChunkRunner(const Work& work) : work_(work), step_(work.step) {
    const Buffers& buffers = *step_.buffers;
    if (buffers.ramp != kNone) BuildRamp(work.Ramp(), buffers.chunk);
    for (int32_t i = 0; i < step_.inputs; ++i) {
      const Placement& input = step_.operands[i];
      if (input.route != kScalar) continue;
      AscendC::Duplicate(As<uint32_t>(work.Chunk(input.values)),
                         static_cast<uint32_t>(input.address), buffers.chunk);
    }
    tile_.wanted = 0;
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (step_.Output(i).route != kAbsent) tile_.wanted |= 1u << i;
    }
    for (int32_t i = 0; i < buffers.temporary_count; ++i) tile_.scratch[i] = work.Scratch(i);
    for (int32_t i = 0; i < buffers.mask_count; ++i) tile_.mask[i] = work.Mask(i);
    for (int32_t i = 0; i < Kernel::kAttributes; ++i) tile_.attribute[i] = step_.attributes[i];
    tile_.scratch_taken = Kernel::kScratch;
    tile_.masks_taken = Kernel::kMasks;
    tile_.result_type = tile_.format = static_cast<NpuOpsDType>(buffers.result_type);
#if defined(NPU_OPS_HAS_GUARD)
    if (buffers.guard == kNone) return;
    const Offset masks = buffers.guard + buffers.chunk / kBlockLanes;
    guard_ = {work.Chunk(buffers.guard), work.MaskAt(masks, 0), work.MaskAt(masks, 1)};
    core_guard = &guard_;
#endif
  }

  // Computes `count` lanes from `first` on. The outputs in `adding` go to their addends.
  __aicore__ inline void Run(const Bytes& in, const Bytes& out, int32_t first, int32_t count,
                             uint32_t adding) {
    tile_.count = count;
    for (int32_t i = 0; i < step_.inputs; ++i) {
      const Placement& input = step_.operands[i];
      if (input.route == kAbsent) continue;
      tile_.input[i] = ChunkOf(input, in, first);
      if (input.route != kCast) continue;
      Widen(work_, tile_.input[i], Slot(in, input)[first * input.element_bytes], input.dtype,
            count);
    }
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (!tile_.Wants(i)) continue;
      tile_.output[i] = Has(adding, i) ? First(work_.From(step_.sums[i].addend), count)
                                       : ChunkOf(step_.Output(i), out, first);
    }
    if (step_.buffers->only_sums != 0) {
      Move(tile_.output[0], tile_.input[0], count);
    } else {
      Kernel::Compute(tile_);
    }
    for (int32_t i = 0; i < step_.outputs; ++i) {
      const Placement& output = step_.Output(i);
      if (output.route != kCast) continue;
      Narrow(work_, Slot(out, output)[first * output.element_bytes], tile_.output[i], output.dtype,
             count);
    }
  }

 private:
  __aicore__ inline Floats ChunkOf(const Placement& operand, const Bytes& buffer,
                                   int32_t first) const {
    const Floats lanes =
        operand.route == kDirect ? As<float>(Slot(buffer, operand)) : work_.From(operand.values);
    const bool whole_tile = operand.route == kDirect || operand.route == kHeld;
    return First(lanes[whole_tile ? first : 0], tile_.count);
  }

  const Work& work_;
  const StepView& step_;
  Tile<float> tile_;
  Guard guard_;
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_CORE_H_
