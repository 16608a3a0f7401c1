// The host's inner loop: a compute stage inlined between loads and stores, a few vectors at a time.
#ifndef NPU_OPS_HOST_LOOP_H_
#define NPU_OPS_HOST_LOOP_H_

#include <utility>

#include "npu_ops/abi.h"
#include "npu_ops/host/block.h"
#include "npu_ops/kernel.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

#if defined(NPU_OPS_IS_avx512)
inline constexpr NpuOpsIsa kIsa = NPU_OPS_ISA_AVX512;
#elif defined(NPU_OPS_IS_avx2)
inline constexpr NpuOpsIsa kIsa = NPU_OPS_ISA_AVX2;
#elif defined(NPU_OPS_IS_neon)
inline constexpr NpuOpsIsa kIsa = NPU_OPS_ISA_NEON;
#else
inline constexpr NpuOpsIsa kIsa = NPU_OPS_ISA_BASELINE;
#endif

inline constexpr uint32_t kAnyOutputs = 0;

// Stores leave in order, so one whose line has yet to arrive holds up all the others.
inline constexpr int64_t kWriteAhead = 1024;  // bytes
inline constexpr int64_t kLongRow = 1024;  // elements; past a shorter row's end lies another tile

NPU_OPS_INLINE uint32_t WantedBy(const NpuOpsSpan& span, int outputs) {
  uint32_t wanted = 0;
  for (int i = 0; i < outputs; ++i) wanted |= (span.outputs[i].data != nullptr) << i;
  return wanted;
}

// The inputs that get a loop of their own for when each is one value for each row, in which the
// compiler does their arithmetic once. Unless a kernel names them, that is a last operand.
template <typename Kernel, typename = void>
inline constexpr uint32_t kRowInputs =
    Kernel::kInputs > 1 && Kernel::kOutputs == 1 ? 1u << (Kernel::kInputs - 1) : 0;
template <typename Kernel>
inline constexpr uint32_t kRowInputs<Kernel, std::void_t<decltype(Kernel::kRowInputs)>> =
    Kernel::kRowInputs;

// Runs Kernel for results of dtype ResultType, computing the outputs whose bit is set in Wanted,
// or with kAnyOutputs those that the span has.
template <typename Kernel, NpuOpsDType ResultType, uint32_t Wanted>
class Loop {
 public:
  static void Run(const NpuOpsSpan& span) {
    const bool streams = span.streaming && span.count >= 4 * kCount;
    if (!streams && span.count % kCount == 0) {
      return RunBlocks(Start(span, 0), span.count / kCount, span.rows);
    }
    for (int64_t row = 0; row < span.rows; ++row) {
      Cursors cursors = Start(span, row);
      const int head = streams ? AlignForStreaming(cursors, span.count) : 0;
      const int64_t left = span.count - head;
      if (left >= kCount) RunBlocks(cursors, left / kCount, 1);
      Advance(cursors, left - left % kCount);
      if (left % kCount != 0) RunPart(std::move(cursors), left % kCount);
      if (head != 0) RunPart(Start(span, row), head);
    }
  }

 private:
  using T = Compute<ResultType>;
  using Register = simd::Register;

  static constexpr int kInputs = Kernel::kInputs, kOutputs = Kernel::kOutputs;
  static constexpr bool kHalf = ResultType == NPU_OPS_FLOAT16 || ResultType == NPU_OPS_BFLOAT16;
  static constexpr int kCount = kBlockLanes<T>;

  struct Cursor {
    char* at;
    int64_t size;  // of an element, or 0 for an input that repeats
    int64_t pitch;
    bool streams;
    int64_t ahead;
    bool sums;
  };
  struct Cursors {
    Cursor input[kInputs], output[kOutputs];
    const double* attributes;
    uint32_t span_wants;

    NPU_OPS_INLINE uint32_t wanted() const { return Wanted == kAnyOutputs ? span_wants : Wanted; }
    NPU_OPS_INLINE bool Writes(int index) const { return (wanted() >> index & 1) != 0; }
    NPU_OPS_INLINE bool Reads(int index) const {
      uint32_t bits = 0;
      NPU_OPS_UNROLL
      for (int i = 0; i < kOutputs; ++i) bits |= Writes(i) ? Kernel::kReads[i] : 0;
      return (bits >> index & 1) != 0;
    }
  };

  static NPU_OPS_INLINE Cursors Start(const NpuOpsSpan& span, int64_t row) {
    const auto start = [row](const NpuOpsSpanOperand& operand, int64_t ahead, bool is_output) {
      const int64_t size = operand.repeats && !is_output          ? 0
                           : kHalf && operand.dtype == ResultType ? 2
                                                                  : sizeof(T);
      return Cursor{static_cast<char*>(operand.data) + row * operand.pitch,
                    size,
                    operand.pitch,
                    false,
                    ahead,
                    operand.repeats && is_output};
    };
    const int64_t write_ahead = span.count >= kLongRow ? kWriteAhead : 0;
    Cursors cursors;
    cursors.attributes = span.attributes;
    cursors.span_wants = WantedBy(span, kOutputs);
    for (int i = 0; i < kInputs; ++i)
      cursors.input[i] = cursors.Reads(i) ? start(span.inputs[i], span.ahead[i], false) : Cursor{};
    for (int i = 0; i < kOutputs; ++i) {
      cursors.output[i] = cursors.Writes(i) ? start(span.outputs[i], write_ahead, true) : Cursor{};
    }
    return cursors;
  }

  static NPU_OPS_INLINE void Advance(Cursors& cursors, int64_t count) {
    for (Cursor& input : cursors.input) input.at += count * input.size;
    for (Cursor& output : cursors.output) output.at += count * output.size;
  }

  // Skips the elements before the first output is aligned, and returns how many those are. They
  // and the row's tail are not streamed, so their lines are fetched while the rest runs.
  static int AlignForStreaming(Cursors& cursors, int64_t count) {
    const Cursor& first = cursors.output[__builtin_ctz(cursors.wanted())];
    const int head = -reinterpret_cast<uintptr_t>(first.at) % simd::kBytes / first.size;
    if (head != 0) Prefetch<1, true>(first.at, 0);
    const int64_t tail = count - (count - head) % kCount;
    for (int64_t byte = tail * first.size; byte < count * first.size; byte += 64) {
      Prefetch<1, true>(first.at, byte);
    }
    Advance(cursors, head);
    for (Cursor& output : cursors.output) {
      output.streams = reinterpret_cast<uintptr_t>(output.at) % simd::kBytes == 0;
    }
    return head;
  }

  static NPU_OPS_INLINE void Read(Block& block, Cursor& from) {
    Prefetch<kHalf ? kCount * 2 : sizeof block, false>(from.at, from.ahead);
    if (kHalf && NPU_OPS_LIKELY(from.size == 2)) {
      WidenBlock<ResultType>(block, from.at);
    } else {
      LoadBlock(block, from.at);
    }
    from.at += from.size * kCount;
  }

  static NPU_OPS_INLINE void Write(const Block& block, Cursor& to) {
    if (kHalf && NPU_OPS_LIKELY(to.size == 2)) {
      if (!to.streams) Prefetch<sizeof block / 2, true>(to.at, to.ahead);
      NarrowBlock<ResultType>(to.at, block, to.streams);
    } else if (NPU_OPS_LIKELY(!to.sums)) {
      if (!to.streams) Prefetch<sizeof block, true>(to.at, to.ahead);
      StoreBlock(to.at, block, to.streams);
    } else {
      AddBlock<T>(to.at, block);
    }
    to.at += to.size * kCount;
  }

  template <int N, typename U>
  static NPU_OPS_INLINE void Bind(AscendC::LocalTensor<U>* tensors, Block* blocks) {
    NPU_OPS_UNROLL
    for (int i = 0; i < N; ++i) tensors[i] = {blocks[i]};
  }

  // `constants` stand for the inputs whose bit is set in Constant.
  template <uint32_t Constant>
  static NPU_OPS_INLINE void RunBlock(Cursors& now, const T* attributes,
                                      const Register* constants) {
    Block input[kInputs] = {}, output[kOutputs] = {};
    Tile<T> tile;
    Bind<kInputs>(tile.input, input);
    Bind<kOutputs>(tile.output, output);
    tile.count = kCount;
    tile.wanted = now.wanted();
    _Pragma("GCC unroll 32") for (int i = 0; i < Kernel::kAttributes; ++i) tile.attribute[i] =
        attributes[i];
    tile.result_type = ResultType;
    NPU_OPS_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const bool constant = (Constant >> i & 1) != 0;
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (constant) input[i][v] = constants[i];
      }
      if (!constant && now.Reads(i)) Read(input[i], now.input[i]);
    }
    Kernel::Compute(tile);
    NPU_OPS_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      if (now.Writes(i)) Write(output[i], now.output[i]);
    }
  }

  // Not inlined, so that whole blocks and padded ones run the very same instructions.
  template <uint32_t Constant>
  __attribute__((noinline)) static void RunRows(const Cursors& first, int64_t blocks,
                                                int64_t rows) {
    Block repeated[kInputs];
    T attributes[NPU_OPS_MAX_ATTRIBUTES];
    for (int i = 0; i < Kernel::kAttributes; ++i) attributes[i] = first.attributes[i];
    for (int64_t row = 0; row < rows; ++row) {
      Cursors now = first;
      Register constants[kInputs] = {};
      NPU_OPS_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        Cursor& input = now.input[i];
        input.at += row * input.pitch;
        const bool constant = (Constant >> i & 1) != 0;
        if (!constant && (!now.Reads(i) || input.size != 0)) continue;
        const auto value = (Register)simd::Splat(simd::Load<T>(input.at));
        if (constant) {
          constants[i] = value;
        } else {
          for (Register& vector : repeated[i]) vector = value;
          input.at = reinterpret_cast<char*>(repeated[i]);
          input.ahead = 0;
        }
      }
      NPU_OPS_UNROLL
      for (Cursor& output : now.output) output.at += row * output.pitch;
      for (int64_t left = blocks; left > 0; --left) RunBlock<Constant>(now, attributes, constants);
    }
  }

  static NPU_OPS_INLINE void RunBlocks(const Cursors& first, int64_t blocks, int64_t rows) {
    uint32_t repeating = 0;
    NPU_OPS_UNROLL
    for (int i = 0; i < kInputs; ++i)
      repeating |= (first.Reads(i) && first.input[i].size == 0) << i;
    if ((kRowInputs<Kernel> & ~repeating) == 0) {
      return RunRows<kRowInputs<Kernel>>(first, blocks, rows);
    }
    RunRows<0>(first, blocks, rows);
  }

  // Runs less than a block, through padded copies. It leaves the cursors pointing at those.
  static void RunPart(Cursors&& cursors, int count) {
    Block input[kInputs], output[kOutputs];
    for (int i = 0; i < kInputs; ++i) {
      Cursor& from = cursors.input[i];
      if (from.size == 0) continue;
      simd::LoadPart(input[i], from.at, count * from.size, 0x3f);  // ordinary in every dtype
      from.at = reinterpret_cast<char*>(input[i]);
    }
    char* targets[kOutputs];
    bool sums[kOutputs];
    for (int i = 0; i < kOutputs; ++i) {
      Cursor& to = cursors.output[i];
      targets[i] = to.at, sums[i] = to.sums;
      to.at = reinterpret_cast<char*>(output[i]);
      to.streams = to.sums = false;
    }
    RunBlocks(cursors, 1, 1);
    for (int i = 0; i < kOutputs; ++i) {
      if (sums[i]) {
        for (int lane = 0; lane < count; ++lane) {
          reinterpret_cast<T*>(targets[i])[lane] +=
              simd::Load<T>(reinterpret_cast<T*>(output[i]) + lane);
        }
      } else if (cursors.Writes(i)) {
        simd::StorePart(targets[i], output[i], count * cursors.output[i].size);
      }
    }
  }
};

// The span is one row, its count is in bytes, and its output starts on the 16-byte grid.
template <typename Kernel>
void RunFill(const NpuOpsSpan& span) {
  constexpr int kRepeatBytes = 256;
  simd::Register pattern[kRepeatBytes / simd::kBytes];
  const auto dtype = static_cast<NpuOpsDType>(span.outputs[0].dtype);
  Kernel::Fill(AscendC::LocalTensor<uint32_t>{pattern}, dtype, kRepeatBytes / 4);

  const simd::Register value = pattern[0];
  char* at = static_cast<char*>(span.outputs[0].data);
  char* const end = at + span.count;
  if (span.streaming && reinterpret_cast<uintptr_t>(at) % simd::kBytes == 0) {
    for (; end - at >= simd::kBytes; at += simd::kBytes) simd::Stream(at, value);
  }
  NPU_OPS_UNROLL
  for (; end - at >= simd::kBytes; at += simd::kBytes) simd::Store(at, value);
  __builtin_memcpy(at, pattern, end - at);
}

// A loop is faster with its set of outputs as a constant, but many outputs have too many sets.
template <typename Kernel, NpuOpsDType ResultType, uint32_t Wanted = (1u << Kernel::kOutputs) - 1>
void RunSpan(const NpuOpsSpan* span) {
  if constexpr (Kernel::kFills) {
    RunFill<Kernel>(*span);
  } else if constexpr (Wanted != 0) {
    if (WantedBy(*span, Kernel::kOutputs) == Wanted) {
      Loop<Kernel, ResultType, Wanted>::Run(*span);
    } else if constexpr (Kernel::kOutputs > 2) {
      Loop<Kernel, ResultType, kAnyOutputs>::Run(*span);
    } else {
      RunSpan<Kernel, ResultType, Wanted - 1>(span);
    }
  }
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host

#endif  // NPU_OPS_HOST_LOOP_H_
