#include "backends/host/worker.h"

#include <algorithm>
#include <memory>

namespace npu_ops::host {

struct Buffers {
  // Four more lines keep the buffers out of each other's cache sets.
  using Buffer = std::byte[kTileCapacity * sizeof(double) + kSlackBytes + 4 * 64];
  alignas(64) Buffer inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS], unconverted;
};

namespace {

Buffers& ThreadBuffers() {
  thread_local const auto buffers = std::make_unique_for_overwrite<Buffers>();
  return *buffers;
}

}  // namespace

Worker::Worker(Job& job)
    : job_(job),
      launch_(job.launch),
      traversal_(job.traversal),
      compute_(ComputeType(job.launch.result_type)),
      buffers_(ThreadBuffers()) {
  // The CPU's own prefetcher cannot follow the jump from one tile to the next. A transposing tile
  // has so many rows that the next one's would evict them.
  if (traversal_.order_size == 0 || traversal_.transposes) return;
  const int axis = traversal_.order[0];
  for (int i = 0; i < launch_.inputs.size(); ++i) {
    const Operand& input = launch_.inputs[i];
    if (traversal_.inputs[i] != Reach::kDirect || traversal_.tile_elements > kTileCapacity)
      continue;
    ahead_[i] = input.strides[axis] * traversal_.extents[axis] * ElementSize(input.dtype);
  }
}

void Worker::RunTasks(int64_t begin, int64_t end) {
  for (int i = 0; i < launch_.outputs.size(); ++i) {
    if (traversal_.outputs[i] != Reach::kSummed || !job_.segment_sums[i].empty()) continue;
    constexpr int kLine = 64 / sizeof(double);
    own_sums_[i].resize(traversal_.sums[i].size + kLine);
    sums_[i] = own_sums_[i].data();
    sums_[i] += -(reinterpret_cast<uintptr_t>(sums_[i]) / sizeof(double)) % kLine;
  }
  int64_t tile = traversal_.FirstTile(begin);
  Seek(tile);
  for (int64_t task = begin; task < end; ++task) {
    for (int i = 0; i < launch_.outputs.size(); ++i) {
      auto& kept = job_.segment_sums[i];
      if (!kept.empty()) sums_[i] = kept.data() + task * traversal_.sums[i].size;
    }
    const int64_t last = traversal_.sweep == 1 ? task + 1 : traversal_.FirstTile(task + 1);
    for (; tile < last; ++tile, Advance()) {
      RunTile();
      if (traversal_.sweep == 1) continue;
      if ((tile + 1) % traversal_.inner_sweep == 0) WriteSums(SumLayout::Scope::kInnerSweep);
      if (tile + 1 == last && traversal_.segments == 1) WriteSums(SumLayout::Scope::kTask);
    }
    for (int i = 0; i < launch_.outputs.size(); ++i) subtotals_[i].Flush(job_.movers);
  }
}

void Worker::FinishSweeps() {
  for (int64_t task = 0; task < traversal_.tasks; task += traversal_.segments) {
    Seek(traversal_.FirstTile(task));
    for (int i = 0; i < launch_.outputs.size(); ++i) {
      if (job_.segment_sums[i].empty()) continue;
      const int64_t size = traversal_.sums[i].size;
      double* sums = job_.segment_sums[i].data() + task * size;
      job_.movers.accumulate(sums, sums + size, NPU_OPS_FLOAT64,
                             {size, 1, traversal_.segments - 1, 0});
      WriteSums(i, sums);
    }
  }
}

void Worker::Seek(int64_t tile) {
  std::fill_n(start_, launch_.rank, 0);
  for (int i = 0; tile != 0; ++i) {
    const int axis = traversal_.order[i];
    start_[axis] = tile % traversal_.counts[axis] * traversal_.extents[axis];
    tile /= traversal_.counts[axis];
  }
}

void Worker::Advance() {
  for (int i = 0; i < traversal_.order_size; ++i) {
    const int axis = traversal_.order[i];
    if ((start_[axis] += traversal_.extents[axis]) < launch_.sizes[axis]) return;
    start_[axis] = 0;
  }
}

int64_t Worker::Extent(int axis) const {
  return std::min(traversal_.extents[axis], launch_.sizes[axis] - start_[axis]);
}

std::byte* Worker::Origin(const Operand& operand) const {
  int64_t offset = 0;
  for (int axis = 0; axis < launch_.rank; ++axis) offset += start_[axis] * operand.strides[axis];
  return static_cast<std::byte*>(operand.data) + offset * ElementSize(operand.dtype);
}

Box Worker::TileBox(const int64_t* strides, bool with_rows) const {
  Box box;
  int64_t packed = 1;
  for (int axis = 0; axis <= traversal_.last_column_axis; packed *= Extent(axis++)) {
    box.Add(Extent(axis), strides[axis], packed);
  }
  if (const int axis = traversal_.row_axis; with_rows && axis >= 0)
    box.Add(Extent(axis), strides[axis], packed);
  return box;
}

// The dtype in which the op's loop takes a staged operand.
NpuOpsDType Worker::SeenAs(NpuOpsDType dtype) const {
  return LoopTakes(dtype, launch_.result_type) ? dtype : compute_;
}

void Worker::RunTile() {
  int64_t columns = 1;
  for (int axis = 0; axis <= traversal_.last_column_axis; ++axis) columns *= Extent(axis);
  const int64_t rows = traversal_.row_axis < 0 ? 1 : Extent(traversal_.row_axis);

  const auto in_memory = [&](const Operand& operand) {
    const int64_t stride = rows > 1 ? operand.strides[traversal_.row_axis] : 0;
    return NpuOpsSpanOperand{Origin(operand), operand.dtype, false,
                             stride * ElementSize(operand.dtype)};
  };
  const auto in_buffer = [&](std::byte* buffer, NpuOpsDType dtype) {
    return NpuOpsSpanOperand{buffer, SeenAs(dtype), false, columns * ElementSize(SeenAs(dtype))};
  };

  const int input_count = launch_.kernel->inputs, output_count = launch_.kernel->outputs;
  NpuOpsSpanOperand inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];
  std::fill_n(inputs, input_count, NpuOpsSpanOperand{});
  std::fill_n(outputs, output_count, NpuOpsSpanOperand{});
  NpuOpsSpan span = MakeSpan(launch_, columns, rows, job_.streaming, inputs, outputs, ahead_);
  for (int i = 0; i < input_count; ++i) {
    const Operand& input = launch_.inputs[i];
    if (traversal_.inputs[i] == Reach::kDirect) inputs[i] = in_memory(input);
    if (traversal_.inputs[i] == Reach::kRepeated) inputs[i] = StageRepeated(i, rows);
    if (traversal_.inputs[i] != Reach::kStaged) continue;
    StageInput(i, columns, rows);
    inputs[i] = in_buffer(buffers_.inputs[i], input.dtype);
  }
  for (int i = 0; i < output_count; ++i) {
    const Operand& output = launch_.outputs[i];
    if (traversal_.outputs[i] == Reach::kDirect) outputs[i] = in_memory(output);
    if (traversal_.outputs[i] < Reach::kStaged) continue;
    const bool summed = traversal_.outputs[i] == Reach::kSummed;
    outputs[i] = in_buffer(buffers_.outputs[i], summed ? compute_ : output.dtype);
    if (const SumLayout& sums = traversal_.sums[i]; summed && sums.in_loop) {
      subtotals_[i].Expect(job_.movers, {buffers_.outputs[i], compute_, columns}, rows, TileSums(i),
                           [&] { return TileBox(sums.strides, false); });
      outputs[i].repeats = true, outputs[i].pitch = 0;
    } else {
      span.streaming = false;
    }
  }
  job_.loop(&span);

  for (int i = 0; i < output_count; ++i) {
    if (traversal_.outputs[i] == Reach::kStaged) WriteStaged(i, columns * rows);
    if (traversal_.outputs[i] == Reach::kSummed) SumTile(i, columns * rows);
  }
}

// One value of the compute type for each row.
NpuOpsSpanOperand Worker::StageRepeated(int index, int64_t rows) {
  const Operand& input = launch_.inputs[index];
  std::byte* const values = buffers_.inputs[index];
  if (!input.is_tensor()) {
    new (values) Value(Value::Of(input.value, launch_.result_type));
    return {values, compute_, true, 0};
  }
  const int64_t stride = rows > 1 ? input.strides[traversal_.row_axis] : 0;
  job_.movers.gather(buffers_.unconverted, Origin(input), {rows, stride, 1, 0},
                     ElementSize(input.dtype));
  job_.movers.convert(values, compute_, buffers_.unconverted, input.dtype, rows);
  return {values, compute_, true, ElementSize(compute_)};
}

void Worker::StageInput(int index, int64_t columns, int64_t rows) {
  const Operand& input = launch_.inputs[index];
  const std::byte* origin = Origin(input);
  Staged& staged = staged_[index];
  if (staged.origin == origin && staged.columns == columns && staged.rows == rows) return;
  staged = {origin, columns, rows};

  const Packed to = {buffers_.inputs[index], SeenAs(input.dtype), columns * rows};
  Pack(job_.movers, to, TileBox(input.strides), origin, input.dtype, buffers_.unconverted);
}

void Worker::WriteStaged(int index, int64_t count) {
  const Operand& output = launch_.outputs[index];
  const Packed from = {buffers_.outputs[index], SeenAs(output.dtype), count};
  Unpack(job_.movers, from, TileBox(output.strides), Origin(output), output.dtype,
         buffers_.unconverted);
}

double* Worker::TileSums(int index) const {
  const SumLayout& layout = traversal_.sums[index];
  double* sums = sums_[index];
  for (int axis = 0; axis < launch_.rank; ++axis) {
    if (layout.spanned >> axis & 1) sums += start_[axis] * layout.strides[axis];
  }
  return sums;
}

void Worker::SumTile(int index, int64_t count) {
  const SumLayout& layout = traversal_.sums[index];
  if (!layout.in_loop) {
    const Packed terms = {buffers_.outputs[index], compute_, count};
    AddToSums(job_.movers, terms, TileBox(layout.strides), TileSums(index));
  }
  if (layout.scope == SumLayout::Scope::kTile) WriteSums(index, sums_[index]);
}

void Worker::WriteSums(SumLayout::Scope scope) {
  for (int i = 0; i < launch_.outputs.size(); ++i) {
    if (traversal_.outputs[i] == Reach::kSummed && traversal_.sums[i].scope == scope) {
      WriteSums(i, sums_[i]);
    }
  }
}

// Leaves the sums zeroed for the next scope.
void Worker::WriteSums(int index, double* sums) {
  subtotals_[index].Flush(job_.movers);
  const Operand& output = launch_.outputs[index];
  const SumLayout& layout = traversal_.sums[index];
  Box box;
  int64_t offset = 0;
  for (int axis = 0; axis < launch_.rank; ++axis) {
    const int64_t stride = output.strides[axis];
    const bool whole = layout.spanned >> axis & 1;
    if (stride != 0)
      box.Add(whole ? launch_.sizes[axis] : Extent(axis), stride, layout.strides[axis]);
    if (!whole) offset += start_[axis] * stride;
  }
  if (output.dtype != NPU_OPS_FLOAT64) {
    job_.movers.convert(sums, output.dtype, sums, NPU_OPS_FLOAT64, layout.size);
  }
  const int size = ElementSize(output.dtype);
  auto* origin = static_cast<std::byte*>(output.data) + offset * size;
  const auto* rounded = reinterpret_cast<const std::byte*>(sums);
  box.ForEachPlane([&](int64_t to, int64_t from, int64_t pitch, const Plane& plane) {
    job_.movers.scatter(origin + to * size, rounded + from * size, pitch, plane, size);
  });
  std::fill_n(sums, layout.size, 0.0);
}

}  // namespace npu_ops::host
