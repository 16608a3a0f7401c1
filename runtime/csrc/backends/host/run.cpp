#include "backends/host/run.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "backends/host/isa.h"
#include "backends/host/rows.h"
#include "backends/host/worker.h"

namespace npu_ops::host {
namespace {

constexpr int64_t kAhead = 4096;  // bytes; the CPU itself does not prefetch across pages
constexpr int64_t kChunk = 1024;  // threads meet on cache-line boundaries

// A core gets more from main memory when it reads several streams, a piece of each in turn.
constexpr int64_t kStreams = 4;
constexpr int64_t kPiece = 256;          // elements
constexpr int64_t kAheadInStream = 512;  // bytes

const Movers& MoversFor([[maybe_unused]] NpuOpsIsa isa) {
#if defined(NPU_OPS_HAS_avx2)
  if (isa == NPU_OPS_ISA_AVX2) return movers::avx2;
  if (isa == NPU_OPS_ISA_AVX512) return movers::avx512;
#elif defined(NPU_OPS_HAS_neon)
  if (isa == NPU_OPS_ISA_NEON) return movers::neon;
#endif
  return movers::baseline;
}

// Bounded, because a virtual machine reports no cache at all, or the whole socket's.
int64_t CacheBytes() {
  long reported = 0;
#if defined(_SC_LEVEL3_CACHE_SIZE)
  reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  return std::clamp<int64_t>(reported, int64_t{16} << 20, int64_t{32} << 20);
}

// Whether its operands would fill the cache so many times over.
bool Overflows(const Launch& launch, int caches) {
  static const int64_t cache_bytes = CacheBytes();
  int64_t bytes = 0;
  for (const Operand& output : launch.outputs) bytes += DistinctBytes(launch, output);
  for (const Operand& input : launch.inputs) bytes += DistinctBytes(launch, input);
  return bytes > caches * cache_bytes;
}

// Results that the cache cannot keep should bypass it, which saves reading the lines first.
// In place, they have been read anyway.
bool ShouldStream(const Launch& launch) {
  const Operand& first = launch.outputs[0];
  const auto in_place = [&](const Operand& input) {
    return input.is_tensor() && first.is_tensor() && input.data == first.data;
  };
  return Overflows(launch, 1) && std::ranges::none_of(launch.inputs, in_place);
}

// Whether the op's loop can take the whole launch as it lies.
bool IsFlat(const Launch& launch) {
  const auto flat = [&](const Operand& operand) {
    return !operand.is_tensor() ||
           (operand.strides[0] == 1 && LoopTakes(operand.dtype, launch.result_type));
  };
  return launch.rank == 1 && std::ranges::all_of(launch.inputs, flat) &&
         std::ranges::all_of(launch.outputs, flat);
}

// Runs `rows` rows of `count` elements, which start at `start` and lie `spacing` elements apart.
void RunRows(const Launch& launch, const HostLoop& loop, bool streaming, int64_t start,
             int64_t count, int64_t rows = 1, int64_t spacing = 0) {
  const auto in_memory = [&](const Operand& operand) -> NpuOpsSpanOperand {
    if (!operand.is_tensor()) return {};
    const int size = ElementSize(operand.dtype);
    return {static_cast<std::byte*>(operand.data) + start * size, operand.dtype, false,
            spacing * size};
  };
  Value values[NPU_OPS_MAX_INPUTS];
  NpuOpsSpanOperand inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];
  int64_t ahead[NPU_OPS_MAX_INPUTS];
  for (int i = 0; i < launch.inputs.size(); ++i) {
    inputs[i] = in_memory(launch.inputs[i]);
    ahead[i] = rows > 1 ? kAheadInStream : kAhead;
    if (launch.inputs[i].kind != Operand::Kind::kScalar) continue;
    values[i] = Value::Of(launch.inputs[i].value, launch.result_type);
    inputs[i] = {&values[i], ComputeType(launch.result_type), true, 0};
  }
  std::ranges::transform(launch.outputs, outputs, in_memory);
  // A fill's loop counts bytes.
  if (launch.kernel->fills) count *= ElementSize(launch.outputs[0].dtype);
  const NpuOpsSpan span = MakeSpan(launch, count, rows, streaming, inputs, outputs, ahead);
  loop(&span);
}

// A piece off the grid of cache lines would have a head and a tail, and a loop that is not waiting
// for memory gains nothing.
bool GainsFromStreams(const Launch& launch) {
  const auto aligned = [](const Operand& output) {
    return !output.is_tensor() || reinterpret_cast<uintptr_t>(output.data) % 64 == 0;
  };
  return launch.result_type == NPU_OPS_FLOAT32 && Overflows(launch, 4) &&
         std::ranges::count_if(launch.inputs, &Operand::is_tensor) > 1 &&
         std::ranges::all_of(launch.outputs, aligned);
}

void RunFlat(const Launch& launch, const HostLoop& loop, ParallelFor parallel_for) {
  const int64_t count = launch.sizes[0];
  if (count <= kGrainElements) return RunRows(launch, loop, false, 0, count);
  const bool streaming = ShouldStream(launch), interleaves = streaming && GainsFromStreams(launch);
  // A fill is so cheap that a thread needs more of it.
  const int64_t grain = kGrainElements / kChunk * (launch.kernel->fills ? 4 : 1);
  Split(CeilDiv(count, kChunk), grain, streaming, parallel_for, [&](int64_t begin, int64_t end) {
    const int64_t start = begin * kChunk, length = std::min(end * kChunk, count) - start;
    const int64_t stream = interleaves ? length / (kStreams * kPiece) * kPiece : 0;
    for (int64_t at = 0; at < stream; at += kPiece) {
      RunRows(launch, loop, streaming, start + at, kPiece, kStreams, stream);
    }
    if (const int64_t done = kStreams * stream; done < length) {
      RunRows(launch, loop, streaming, start + done, length - done);
    }
  });
}

void RunTiled(const Launch& launch, const HostLoop& loop, ParallelFor parallel_for) {
  const Traversal traversal(launch);
  Job job = {launch, traversal, MoversFor(ActiveIsa()), loop, ShouldStream(launch), {}};
  for (int i = 0; traversal.segments > 1 && i < launch.outputs.size(); ++i) {
    if (traversal.outputs[i] == Reach::kSummed &&
        traversal.sums[i].scope == SumLayout::Scope::kTask) {
      job.segment_sums[i].resize(traversal.tasks * traversal.sums[i].size);
    }
  }
  const int64_t task_elements = traversal.sweep / traversal.segments * traversal.tile_elements;
  const int64_t grain = std::max<int64_t>(kGrainElements / 2 / task_elements, 1);
  Split(traversal.tasks, grain, job.streaming, parallel_for,
        [&](int64_t begin, int64_t end) { Worker(job).RunTasks(begin, end); });
  if (traversal.segments > 1) Worker(job).FinishSweeps();
}

// The entry for the active instruction set, or else the baseline's, or else null.
template <typename Loop>
Loop Find(const Loop (&loops)[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT], NpuOpsDType type) {
  const Loop best = loops[ActiveIsa()][type];
  return best ? best : loops[NPU_OPS_ISA_BASELINE][type];
}

HostLoop FindLoop(const Kernel& kernel, NpuOpsDType result_type) {
  return Find(kernel.host, kernel.fills ? NPU_OPS_FLOAT32 : result_type);
}

}  // namespace

bool HasLoop(const Kernel& kernel, NpuOpsDType result_type) {
  return FindLoop(kernel, result_type) || Find(kernel.host_rows, result_type);
}

void Run(const Launch& launch, ParallelFor parallel_for) {
  const Kernel& kernel = *launch.kernel;
  if (const HostLoop loop = FindLoop(kernel, launch.result_type)) {
    if (kernel.fills || IsFlat(launch)) return RunFlat(launch, loop, parallel_for);
    return RunTiled(launch, loop, parallel_for);
  }
  const NpuOpsRowLoops* loops = Find(kernel.host_rows, launch.result_type);
  if (loops == nullptr) throw std::runtime_error("the op has no host loop for the dtype");
  RunRowKernel(launch, *loops, MoversFor(ActiveIsa()), ShouldStream(launch), parallel_for);
}

}  // namespace npu_ops::host
