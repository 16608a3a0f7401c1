// The host's inner loop: a compute stage inlined between loads and stores, a few vectors at a time.
#ifndef NPU_OPS_HOST_LOOP_H_
#define NPU_OPS_HOST_LOOP_H_

#include "npu_ops/abi.h"
#include "npu_ops/host/half.h"
#include "npu_ops/kernel.h"

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

inline constexpr uint32_t kAnyOutputs = 0;

NPU_OPS_INLINE uint32_t WantedBy(const NpuOpsSpan& span, int outputs) {
  uint32_t wanted = 0;
  for (int i = 0; i < outputs; ++i) wanted |= (span.outputs[i].data != nullptr) << i;
  return wanted;
}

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
      const int64_t left = span.count - (streams ? AlignForStreaming(cursors) : 0);
      if (left >= kCount) RunBlocks(cursors, left / kCount, 1);
      Advance(cursors, left - left % kCount);
      if (left % kCount != 0) RunPart(cursors, left % kCount);
    }
  }

 private:
  using T = std::conditional_t<ResultType == NPU_OPS_FLOAT64, double, float>;
  using Register = simd::Register;

  static constexpr int kInputs = Kernel::kInputs, kOutputs = Kernel::kOutputs;
  static constexpr bool kHalf = ResultType == NPU_OPS_FLOAT16 || ResultType == NPU_OPS_BFLOAT16;
  static constexpr int kVectors = simd::kTensorRegisters;
  static constexpr int kCount = kVectors * simd::kLanes<T>;
  using Block = Register[kVectors];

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
    const auto start = [row](const NpuOpsSpanOperand& operand, int64_t ahead) {
      const int64_t size = operand.repeats                        ? 0
                           : kHalf && operand.dtype == ResultType ? 2
                                                                  : sizeof(T);
      return Cursor{static_cast<char*>(operand.data) + row * operand.pitch,
                    size,
                    operand.pitch,
                    false,
                    ahead,
                    false};
    };
    Cursors cursors;
    cursors.attributes = span.attributes;
    cursors.span_wants = WantedBy(span, kOutputs);
    for (int i = 0; i < kInputs; ++i)
      cursors.input[i] = cursors.Reads(i) ? start(span.inputs[i], span.ahead[i]) : Cursor{};
    for (int i = 0; i < kOutputs; ++i) {
      Cursor& output = cursors.output[i];
      output = cursors.Writes(i) ? start(span.outputs[i], 0) : Cursor{};
      output.sums = kOutputs > 1 && cursors.Writes(i) && span.outputs[i].repeats;
      if (output.sums) output.size = sizeof(double);
    }
    return cursors;
  }

  static NPU_OPS_INLINE void Advance(Cursors& cursors, int64_t count) {
    for (Cursor& input : cursors.input) input.at += count * input.size;
    for (Cursor& output : cursors.output) output.at += count * output.size;
  }

  // Runs the elements before the first output is aligned, and returns how many those were.
  static int AlignForStreaming(Cursors& cursors) {
    const Cursor& first = cursors.output[__builtin_ctz(cursors.wanted())];
    const int head = -reinterpret_cast<uintptr_t>(first.at) % simd::kBytes / first.size;
    if (head != 0) RunPart(cursors, head);
    Advance(cursors, head);
    for (Cursor& output : cursors.output) {
      output.streams = reinterpret_cast<uintptr_t>(output.at) % simd::kBytes == 0;
    }
    return head;
  }

  static NPU_OPS_INLINE void Read(Block& block, Cursor& from) {
    NPU_OPS_UNROLL
    for (int line = 0; line < (kHalf ? kCount * 2 : int{sizeof block}); line += 64) {
      __builtin_prefetch(
          reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(from.at) + from.ahead + line), 0, 2);
    }
    if (kHalf && __builtin_expect(from.size == 2, 1)) {
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        block[v] = (Register)simd::Widen<ResultType>(from.at + v * simd::kBytes / 2);
      }
    } else {
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v)
        block[v] = simd::Load<Register>(from.at + v * simd::kBytes);
    }
    from.at += from.size * kCount;
  }

  static NPU_OPS_INLINE void Write(const Block& block, Cursor& to) {
    if (kOutputs > 1 && to.sums) {
      NPU_OPS_UNROLL
      for (int i = 0; i < kCount; i += simd::kLanes<double>, to.at += simd::kBytes) {
        const auto terms = simd::LoadAsDoubles(reinterpret_cast<const T*>(block) + i);
        simd::Store(to.at, simd::Load<simd::Vec<double>>(to.at) + terms);
      }
    } else if (kHalf && __builtin_expect(to.size == 2, 1)) {
      Register narrow[kVectors / 2];
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors / 2; ++v) {
        narrow[v] = simd::Narrow<ResultType>((simd::Vec<float>)block[2 * v],
                                             (simd::Vec<float>)block[2 * v + 1]);
      }
      Put(narrow, to);
    } else {
      Put(block, to);
    }
  }

  template <int N>
  static NPU_OPS_INLINE void Put(const Register (&registers)[N], Cursor& to) {
    if (to.streams) {
      NPU_OPS_UNROLL
      for (int v = 0; v < N; ++v) simd::Stream(to.at + v * simd::kBytes, registers[v]);
    } else {
      NPU_OPS_UNROLL
      for (int v = 0; v < N; ++v) simd::Store(to.at + v * simd::kBytes, registers[v]);
    }
    to.at += sizeof registers;
  }

  template <int N, typename U>
  static NPU_OPS_INLINE void Bind(AscendC::LocalTensor<U>* tensors, Block* blocks) {
    NPU_OPS_UNROLL
    for (int i = 0; i < N; ++i) tensors[i] = {blocks[i]};
  }

  static NPU_OPS_INLINE void RunBlock(Cursors& now, const T* attributes) {
    Block input[kInputs] = {}, output[kOutputs] = {}, scratch[NPU_OPS_MAX_SCRATCH],
          mask[NPU_OPS_MAX_MASKS];
    Tile<T> tile;
    Bind<kInputs>(tile.input, input);
    Bind<kOutputs>(tile.output, output);
    Bind<Kernel::kScratch>(tile.scratch, scratch);
    Bind<Kernel::kMasks>(tile.mask, mask);
    tile.count = kCount;
    tile.wanted = now.wanted();
    NPU_OPS_UNROLL
    for (int i = 0; i < Kernel::kAttributes; ++i) tile.attribute[i] = attributes[i];
    tile.result_type = tile.format = ResultType;
    NPU_OPS_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      if (now.Reads(i)) Read(input[i], now.input[i]);
    }
    Kernel::Compute(tile);
    NPU_OPS_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      if (now.Writes(i)) Write(output[i], now.output[i]);
    }
  }

  // Not inlined, so that whole blocks and padded ones run the very same instructions.
  __attribute__((noinline)) static void RunBlocks(const Cursors& first, int64_t blocks,
                                                  int64_t rows) {
    Block repeated[kInputs];
    T attributes[NPU_OPS_MAX_ATTRIBUTES];
    for (int i = 0; i < Kernel::kAttributes; ++i) attributes[i] = first.attributes[i];
    for (int64_t row = 0; row < rows; ++row) {
      Cursors now = first;
      NPU_OPS_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        Cursor& input = now.input[i];
        input.at += row * input.pitch;
        if (!now.Reads(i) || input.size != 0) continue;
        for (Register& vector : repeated[i])
          vector = (Register)simd::Splat(simd::Load<T>(input.at));
        input.at = reinterpret_cast<char*>(repeated[i]);
      }
      NPU_OPS_UNROLL
      for (Cursor& output : now.output) output.at += row * output.pitch;
      for (int64_t left = blocks; left > 0; --left) RunBlock(now, attributes);
    }
  }

  // Runs less than a block, through padded copies.
  static void RunPart(const Cursors& cursors, int count) {
    Block input[kInputs], output[kOutputs];
    __builtin_memset(input, 0x3f, sizeof input);  // an ordinary number in every dtype
    Cursors padded = cursors;
    for (int i = 0; i < kInputs; ++i) {
      const Cursor& from = cursors.input[i];
      if (from.size == 0) continue;
      __builtin_memcpy(input[i], from.at, count * from.size);
      padded.input[i].at = reinterpret_cast<char*>(input[i]);
    }
    for (int i = 0; i < kOutputs; ++i) {
      padded.output[i].at = reinterpret_cast<char*>(output[i]);
      padded.output[i].streams = padded.output[i].sums = false;
    }
    RunBlocks(padded, 1, 1);
    for (int i = 0; i < kOutputs; ++i) {
      const Cursor& to = cursors.output[i];
      if (kOutputs > 1 && to.sums) {
        for (int lane = 0; lane < count; ++lane) {
          reinterpret_cast<double*>(to.at)[lane] +=
              simd::Load<T>(reinterpret_cast<T*>(output[i]) + lane);
        }
      } else if (cursors.Writes(i)) {
        __builtin_memcpy(to.at, output[i], count * to.size);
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
