// What every elementwise program has: queues, and the run of a compute stage on a tile.
#ifndef NPU_OPS_PIPELINE_CORE_H_
#define NPU_OPS_PIPELINE_CORE_H_

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/guard.h"

namespace npu_ops::pipeline {

// With two buffers each, the copy in of one slab, the arithmetic of the one before and the copy out
// of the one before that overlap. A copy in is issued a slab ahead, since a kernel that branches on
// its data holds up the scalar unit.
struct Queues {
  AscendC::TQue<AscendC::TPosition::VECIN, 2> in;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> out;
  AscendC::TBuf<AscendC::TPosition::VECCALC> work;

  __aicore__ inline Queues(AscendC::TPipe& pipe, int32_t in_bytes, int32_t out_bytes,
                           int32_t work_bytes) {
    pipe.InitBuffer(in, 2, in_bytes);
    pipe.InitBuffer(out, 2, out_bytes);
    pipe.InitBuffer(work, work_bytes);
  }
  __aicore__ inline Queues(AscendC::TPipe& pipe, const Buffers& buffers)
      : Queues(pipe, buffers.in_bytes, buffers.out_bytes, buffers.work_bytes) {}

  // Leaves an ordinary number in the lanes that no copy in will write.
  __aicore__ inline void FillPadding(int32_t in_bytes) {
    Bytes buffers[2] = {in.AllocTensor<uint8_t>(), in.AllocTensor<uint8_t>()};
    for (Bytes& buffer : buffers) {
      AscendC::Duplicate(As<uint32_t>(buffer), kPaddingWord, in_bytes / 4);
      in.FreeTensor(buffer);
    }
  }
};

__aicore__ inline bool IsInMemory(const Placement& operand) { return operand.route > kScalar; }

// The kernel of steps that only copy or sum, and so skip the compute stage.
struct Copying : Elementwise {
  __aicore__ static inline void Compute(const Tile<float>&) {}
};

template <typename Kernel>
class TileRunner {
 public:
  __aicore__ inline explicit TileRunner(const Work& work) : work_(work), step_(work.step) {
    const Buffers& buffers = *step_.buffers;
    if (buffers.ramp != kNone) BuildRamp(work.Ramp(), buffers.tile);
    for (int32_t i = 0; i < step_.inputs; ++i) {
      const Placement& input = step_.operands[i];
      if (input.route != kAbsent) inputs_ |= 1u << i;
      if (input.route != kScalar) continue;
      AscendC::Duplicate(As<uint32_t>(work.TileAt(input.values)),
                         static_cast<uint32_t>(input.address), buffers.tile);
    }
    tile_.wanted = 0;
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (step_.Output(i).route != kAbsent) tile_.wanted |= 1u << i;
      if (step_.Output(i).route == kCast) narrowed_ |= 1u << i;
    }
    for (int32_t i = 0; i < buffers.temporary_count; ++i) tile_.pool.scratch[i] = work.Scratch(i);
    for (int32_t i = 0; i < buffers.mask_count; ++i) tile_.pool.mask[i] = work.Mask(i);
    for (int32_t i = 0; i < Kernel::kAttributes; ++i) tile_.attribute[i] = step_.attributes[i];
    tile_.pool.scratch_taken = tile_.pool.masks_taken = 0;
    tile_.result_type = static_cast<NpuOpsDType>(buffers.result_type);
#if defined(NPU_OPS_HAS_GUARD)
    core_guard = &guard_;
    if (buffers.guard == kNone) return;
    const Offset masks = buffers.guard + buffers.tile / kBlockLanes;
    guard_ = {true, work.TileAt(buffers.guard), work.MaskAt(masks, 0), work.MaskAt(masks, 1)};
#endif
  }

  // Computes `lanes` lanes from `first` on. The outputs in `adding` go to their addends.
  __aicore__ inline void Run(const Bytes& in, const Bytes& out, int32_t first, int32_t lanes,
                             uint32_t adding) {
    const int32_t count = tile_.count = RoundUp(lanes, kRepeatLanes);
    for (const int32_t i : Members{inputs_}) {
      const Placement& input = step_.operands[i];
      tile_.input[i] = TileOf(input, in, first);
      if (input.route != kCast) continue;
      Widen(work_, tile_.input[i], Slot(in, input)[first * input.element_bytes], input.dtype,
            count);
    }
    if (lanes != count && step_.buffers->fills_padding != 0) FillTail(lanes);
    for (const int32_t i : Members{tile_.wanted}) {
      tile_.output[i] = Has(adding, i) ? First(work_.From(step_.sums[i].addend), count)
                                       : TileOf(step_.Output(i), out, first);
    }
    if (step_.buffers->only_sums != 0) {
      Move(tile_.output[0], tile_.input[0], count);
    } else {
      Kernel::Compute(tile_);
    }
    for (const int32_t i : Members{narrowed_}) {
      const Placement& output = step_.Output(i);
      Narrow(work_, Slot(out, output)[first * output.element_bytes], tile_.output[i], output.dtype,
             count);
    }
  }

 private:
  __aicore__ inline Floats TileOf(const Placement& operand, const Bytes& buffer,
                                  int32_t first) const {
    if (operand.route == kDirect)
      return First(As<float>(Slot(buffer, operand))[first], tile_.count);
    const bool whole_slab = operand.route == kHeld || operand.route == kField;
    return First(work_.From(operand.values)[whole_slab ? first : 0], tile_.count);
  }

  __aicore__ inline void FillTail(int32_t lanes) const {
    uint64_t tail[2] = {~uint64_t{0} << lanes % kRepeatLanes, 0};
    for (const int32_t i : Members{inputs_}) {
      if (step_.operands[i].route == kScalar) continue;
      AscendC::Duplicate(tile_.input[i][tile_.count - kRepeatLanes], 1.0f, tail, 1, 1, 8);
    }
  }

  const Work& work_;
  const StepView& step_;
  Tile<float> tile_;
  Guard guard_;
  uint32_t inputs_ = 0, narrowed_ = 0;  // a bit for each input that is present, and each output
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_CORE_H_
