// One core's share of a step of a row kernel.
#ifndef NPU_OPS_PIPELINE_ROWS_CORE_H_
#define NPU_OPS_PIPELINE_ROWS_CORE_H_

#include "npu_ops/pipeline/core.h"
#include "npu_ops/pipeline/rows/commands.h"

namespace npu_ops::pipeline::rows {

// The lines of one copy. Lines with no gap between them, on either side, move as one.
struct CopyLines {
  int32_t lines, line_bytes;
  uint32_t global_gap = 0, local_gap = 0;  // in bytes, and in blocks

  __aicore__ inline CopyLines(const Transfer& transfer, const Shapes& shapes) {
    const Shape& shape = shapes[transfer.shape];
    lines = transfer.lines != 0 ? transfer.lines : shape.lines;
    line_bytes = shape.width * transfer.element_bytes;
    if (lines == 1) return;
    global_gap = transfer.line_stride - line_bytes;
    local_gap = (shape.pitch - shape.width) * transfer.element_bytes / kBlockBytes;
    if (global_gap != 0 || shape.pitch != shape.width) return;
    line_bytes *= lines;
    lines = 1;
  }
};

template <typename Stages>
class Core {
 public:
  __aicore__ inline Core(const Step& step, AscendC::TPipe& pipe)
      : step_(step),
        header_(step.header),
        inward_((2u << step.inputs) - 1),
        queues_(pipe, header_.in_bytes, header_.out_bytes, header_.work_bytes),
        ahead_(step.header),
        executor_(step, queues_.work.Get<uint8_t>()) {}

  // As in any launch, the copies in are issued one visit ahead.
  __aicore__ inline void Run() {
    if (header_.fills_padding != 0) FillPadding();
    Walk walk(step_, AscendC::GetBlockIdx(), AscendC::GetBlockNum());
    Visit visit = walk.Here();
    uint32_t copies = 0;
    for (bool started = false, more = true;; started = true) {
      const uint32_t next_copies = more ? CopiesOf(walk.Here()) : 0;
      if ((next_copies & inward_) != 0) CopyIn(walk.Here(), next_copies & inward_);
      if (started) Compute(visit, copies);
      if (!more) return;
      visit = walk.Here();
      copies = next_copies;
      more = walk.Advance();
    }
  }

 private:
  __aicore__ inline void FillPadding() {
    queues_.FillPadding(header_.in_bytes);
    AscendC::Duplicate(queues_.work.Get<uint32_t>(), kPaddingWord, header_.work_bytes / 4);
  }

  __aicore__ inline uint32_t CopiesOf(const Visit& visit) const {
    uint32_t copies = 0;
    for (const int32_t i : Members{visit.pass.Copies()}) {
      if (Holds(step_.transfers[i].when, visit.now)) copies |= 1u << i;
    }
    return copies;
  }

  __aicore__ inline AscendC::GlobalTensor<uint8_t> Global(const Transfer& transfer,
                                                          const Visit& visit) const {
    uint64_t address = transfer.address;
    for (int32_t loop = 0; loop < kLoops; ++loop) {
      address += visit.turns[loop] * transfer.steps[loop];
    }
    return GlobalBytes(address, transfer.bypasses_l2 != 0);
  }

  __aicore__ inline void CopyIn(const Visit& visit, uint32_t copies) {
    ahead_.Follow(visit);
    const Bytes in = queues_.in.AllocTensor<uint8_t>();
    for (const int32_t i : Members{copies}) {
      const Transfer& transfer = step_.transfers[i];
      const CopyLines copy(transfer, ahead_);
      const AscendC::DataCopyExtParams lines{static_cast<uint16_t>(copy.lines),
                                             static_cast<uint32_t>(copy.line_bytes),
                                             copy.global_gap, copy.local_gap, 0};
      const uint8_t bytes = header_.fills_padding != 0 ? -copy.line_bytes & (kBlockBytes - 1) : 0;
      const AscendC::DataCopyPadExtParams<uint8_t> padding{bytes != 0, 0, bytes, kPaddingByte};
      AscendC::DataCopyPad(in[transfer.slot * kBlockBytes], Global(transfer, visit), lines,
                           padding);
    }
    queues_.in.EnQue(in);
  }

  __aicore__ inline void CopyOut(const Visit& visit, uint32_t copies) {
    Bytes out = queues_.out.DeQue<uint8_t>();
    for (const int32_t i : Members{copies}) {
      const Transfer& transfer = step_.transfers[i];
      const CopyLines copy(transfer, executor_.shapes());
      const AscendC::DataCopyExtParams lines{static_cast<uint16_t>(copy.lines),
                                             static_cast<uint32_t>(copy.line_bytes), copy.local_gap,
                                             copy.global_gap, 0};
      AscendC::DataCopyPad(Global(transfer, visit), out[transfer.slot * kBlockBytes], lines);
    }
    queues_.out.FreeTensor(out);
  }

  __aicore__ inline void Compute(const Visit& visit, uint32_t copies) {
    const bool reads = (copies & inward_) != 0, writes = (copies & ~inward_) != 0;
    Bytes in, out;
    if (reads) in = queues_.in.DeQue<uint8_t>();
    if (writes) out = queues_.out.AllocTensor<uint8_t>();
    executor_.Enter(visit, in, out);
    [[maybe_unused]] int32_t skipped = 0, executed = 0, words = 0;
    Command command{visit.pass.words + Pass::kHeader};
    const uint32_t now = visit.now;
    for (const uint16_t* end = visit.pass.End(); command.words != end;
         command.words += command.Size()) {
      if (!Holds(command.Condition(), now)) {
        ++skipped;
        continue;
      }
      executor_.Execute(command, visit);
      ++executed;
      words += command.Size();
    }
#if defined(NPU_OPS_CHECKED_TENSORS_H_)
    checked::Issue({}, NPU_OPS_OP_VISIT, {}, 0, 0, {skipped, executed, words});
#endif
    if (reads) queues_.in.FreeTensor(in);
    if (!writes) return;
    queues_.out.EnQue(out);
    CopyOut(visit, copies & ~inward_);
  }

  const Step& step_;
  const Header& header_;
  const uint32_t inward_;  // a bit for each transfer that copies in
  Queues queues_;
  Shapes ahead_;  // of the visit that is being copied in
  Executor<Stages> executor_;
};

template <typename Stages>
__aicore__ inline void Run(const Step& step) {
  AscendC::TPipe pipe;
  Core<Stages>(step, pipe).Run();
}

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_CORE_H_
