#include "backends/host/row_worker.h"

#include <algorithm>
#include <utility>

#include "backends/host/worker.h"

namespace npu_ops::host {
namespace {

constexpr int64_t kLine = 64;

std::byte* ThreadMemory(int64_t bytes) {
  struct alignas(kLine) Line {
    std::byte bytes[kLine];
  };
  thread_local std::vector<Line> lines;
  if (std::ssize(lines) * kLine < bytes) lines = std::vector<Line>(CeilDiv(bytes, kLine));
  return lines.data()->bytes;
}

}  // namespace

RowWorker::RowWorker(const RowJob& job)
    : job_(job),
      launch_(job.launch),
      tiling_(job.tiling),
      compute_(ComputeType(job.launch.result_type)) {
  const int64_t block = job.loops.block, size = ElementSize(compute_);
  const auto [lanes, lines] = tiling_.across
                                  ? std::pair(tiling_.batch_rows, tiling_.segment_length)
                                  : std::pair(tiling_.segment_length, tiling_.batch_rows);
  const int64_t padded = CeilDiv(lanes, block) * block * lines;
  held_bytes_ = padded * size * job.loops.held_wires;

  int64_t used = 0;
  const auto take = [&](int64_t bytes) {
    // One more line keeps the buffers out of each other's cache sets.
    return std::exchange(used, used + (CeilDiv(bytes + kSlackBytes, kLine) + 1) * kLine);
  };
  const int64_t values = take(RowValues::Bytes(launch_, job.WirePitch()));
  const int64_t held = take(held_bytes_ * (tiling_.fits ? tiling_.segments : 1));
  const int64_t spare = take(padded * sizeof(double));
  int64_t inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];
  for (int i = 0; i < launch_.inputs.size(); ++i) {
    const bool stages = !tiling_.inputs[i].direct && !launch_.kernel->IsPerRow(i);
    inputs[i] = stages ? take(padded * size) : 0;
  }
  for (int i = 0; i < launch_.outputs.size(); ++i) {
    outputs[i] = tiling_.outputs[i].direct ? 0 : take((padded + kWidestBlock) * size);
  }
  std::byte* const memory = ThreadMemory(used);
  values_ = memory + values, held_ = memory + held, spare_ = memory + spare;
  for (int i = 0; i < launch_.inputs.size(); ++i) inputs_[i] = memory + inputs[i];
  for (int i = 0; i < launch_.outputs.size(); ++i) outputs_[i] = memory + outputs[i];

  // The next batch is fetched during the pass that has most to compute, so that the two overlap.
  // Long rows fetch their next tile instead.
  prefetching_pass_ = job.loops.pass_count - 1;
  for (int pass = 0; pass < job.loops.pass_count; ++pass) {
    if (job.loops.passes[pass].only_exponentials) prefetching_pass_ = pass;
  }
  const auto* axis = std::ranges::find_if(
      tiling_.order, [&](int axis) { return !tiling_.fits || axis >= launch_.row_axes; });
  for (int i = 0; i < launch_.inputs.size(); ++i) {
    const Operand& input = launch_.inputs[i];
    const bool moves = tiling_.inputs[i].direct && axis != tiling_.order.end();
    ahead_[i] =
        moves ? input.strides[*axis] * tiling_.extents[*axis] * ElementSize(input.dtype) : 0;
  }
}

RowValues RowWorker::OwnValues() const { return {launch_, job_.movers, job_.WirePitch(), values_}; }

int64_t RowWorker::Extent(int axis) const {
  return std::min(tiling_.extents[axis], launch_.sizes[axis] - start_[axis]);
}

int64_t RowWorker::Elements(const Axes& axes) const {
  int64_t count = 1;
  for (const int axis : axes) count *= Extent(axis);
  return count;
}

std::byte* RowWorker::Origin(const Operand& operand) const {
  int64_t offset = 0;
  for (const int axis : tiling_.order) offset += start_[axis] * operand.strides[axis];
  return static_cast<std::byte*>(operand.data) + offset * ElementSize(operand.dtype);
}

// `packed` is the number of elements in the box so far. Returns the new number.
int64_t RowWorker::AddAxes(Box& box, const Axes& axes, const int64_t* strides,
                           int64_t packed) const {
  for (const int axis : axes) {
    box.Add(Extent(axis), strides[axis], packed);
    packed *= Extent(axis);
  }
  return packed;
}

NpuOpsRowSpan RowWorker::SpanOf(const RowValues& values) const {
  NpuOpsRowSpan tile = {};
  tile.span.count = Elements(tiling_.lanes());
  tile.span.rows = Elements(tiling_.lines());
  tile.span.attributes = launch_.attributes.begin();
  tile.stores_wide = job_.stores_wide;
  tile.across = tiling_.across;
  tile.values = values.values();
  tile.totals = values.totals();
  tile.wire_pitch = job_.WirePitch();
  return tile;
}

void RowWorker::Seek(int64_t task, int64_t batch, RowValues& values) {
  task_ = task, batch_ = batch;
  tiling_.Locate(batch * tiling_.segments, launch_.rank, start_);
  values.SetRows(Elements(tiling_.batch));
}

void RowWorker::Begin(const RowValues& values) {
  for (int i = 0; i < launch_.inputs.size(); ++i) {
    if (!launch_.kernel->IsPerRow(i)) continue;
    const Operand& input = launch_.inputs[i];
    const int64_t rows = Elements(tiling_.batch);
    if (input.is_tensor()) {
      Box box;
      AddAxes(box, tiling_.batch, input.strides, 1);
      Pack(job_.movers, {values.ValuesOf(i), compute_, rows}, box, Origin(input), input.dtype,
           spare_);
    } else {
      const Value value = Value::Of(input.value, compute_);
      job_.movers.gather(values.ValuesOf(i), &value, {rows, 0, 1, 0}, ElementSize(compute_));
    }
    values.Pad(i);
  }
  if (job_.loops.row_stages == nullptr) return;
  const NpuOpsRowSpan tile = SpanOf(values);
  job_.loops.row_stages(&tile);
}

void RowWorker::Sweep(int first_pass, int64_t first_segment, int64_t end_segment,
                      const RowValues& values) {
  const NpuOpsPass* const passes = job_.loops.passes + first_pass;
  const bool pairs = job_.SweepLength(first_pass) == 2;
  values.ClearTotals(passes[0].totals | (pairs ? passes[1].totals : 0));
  for (int64_t segment = first_segment; segment < end_segment; ++segment) {
    if (tiling_.segments > 1)
      tiling_.Locate(batch_ * tiling_.segments + segment, launch_.rank, start_);
    NpuOpsRowSpan tile = SpanOf(values);
    for (int axis = launch_.row_axes - 1; axis >= 0; --axis) {
      tile.position = tile.position * launch_.sizes[axis] + start_[axis];
    }
    tile.held = held_ + (tiling_.fits ? segment * held_bytes_ : 0);
    tile.reads_held = tiling_.fits;
    tile.writes_held = tiling_.fits || pairs;
    RunPass(first_pass, tile, tiling_.fits ? first_pass == prefetching_pass_ : !pairs);
    if (!pairs) continue;
    values.Rebase(passes[1].totals);
    tile.reads_held = true;
    tile.writes_held = false;
    RunPass(first_pass + 1, tile, true);
  }
}

void RowWorker::EndSweep(int first_pass, const RowValues& values) {
  const NpuOpsRowSpan tile = SpanOf(values);
  for (const NpuOpsPass& pass :
       std::span(job_.loops.passes + first_pass, job_.SweepLength(first_pass))) {
    values.Finish(pass.totals);
    if (pass.row_stages != nullptr) pass.row_stages(&tile);
  }
}

void RowWorker::End(const RowValues& values) {
  for (const Action& action : launch_.kernel->actions) {
    if (action.kind != NPU_OPS_STORE || !launch_.kernel->IsPerRow(action.sources[0])) continue;
    const Packed results = {values.ValuesOf(action.sources[0]), compute_, Elements(tiling_.batch)};
    Deliver(action.output, results, tiling_.batch, {});
  }
}

void RowWorker::RunPass(int index, NpuOpsRowSpan& tile, bool prefetches) {
  const NpuOpsPass& pass = job_.loops.passes[index];
  const int64_t lanes = tile.span.count, lines = tile.span.rows;
  const uint32_t read = tile.reads_held ? pass.inputs_beside_held : pass.inputs;
  NpuOpsSpanOperand inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];
  int64_t ahead[NPU_OPS_MAX_INPUTS];
  for (int i = 0; i < launch_.inputs.size(); ++i) {
    const Access& access = tiling_.inputs[i];
    if (access.direct) {
      inputs[i] = {Origin(launch_.inputs[i]), access.dtype, false, access.pitch};
    } else {
      inputs[i] = read >> i & 1 ? PrepareInput(i, lanes, lines)
                                : NpuOpsSpanOperand{spare_, compute_, true, 0};
    }
    // A sweep over long rows fetches only what it reads.
    const uint32_t swept = pass.inputs | (tile.reads_held && index > 0 ? (&pass)[-1].inputs : 0);
    ahead[i] = prefetches && (tiling_.fits || (swept >> i & 1)) ? ahead_[i] : 0;
  }
  const bool is_last = index + 1 == job_.loops.pass_count;
  const uint32_t written = is_last ? launch_.wanted() & ~launch_.kernel->row_outputs : 0;
  tile.span.streaming = job_.streaming;
  for (int i = 0; written >> i != 0; ++i) {
    if ((written >> i & 1) == 0) continue;
    outputs[i] = PrepareOutput(i, lanes, lines);
    // A buffer must stay in the cache. A pass never streams the lines that it adds up.
    if (!tiling_.outputs[i].direct && !outputs[i].repeats) tile.span.streaming = false;
  }
  tile.span.inputs = inputs, tile.span.outputs = outputs, tile.span.ahead = ahead;
  pass.run(&tile);
  for (int i = 0; written >> i != 0; ++i) {
    if (written >> i & 1) FinishOutput(i, lanes * lines);
  }
}

NpuOpsSpanOperand RowWorker::PrepareInput(int index, int64_t lanes, int64_t lines) {
  const Operand& input = launch_.inputs[index];
  const Access& access = tiling_.inputs[index];
  const int64_t pitch = access.same_in_lines ? 0 : access.same_in_lanes ? 1 : lanes;
  const NpuOpsSpanOperand operand = {inputs_[index], access.dtype, access.same_in_lanes,
                                     pitch * ElementSize(access.dtype)};
  if (!input.is_tensor()) {
    new (inputs_[index]) Value(Value::Of(input.value, compute_));
    return operand;
  }
  const std::byte* const origin = Origin(input);
  Staged& staged = staged_[index];
  if (staged.origin == origin && staged.lanes == lanes && staged.lines == lines) return operand;
  staged = {origin, lanes, lines};
  Box box;
  int64_t count = 1;
  if (!access.same_in_lanes) count = AddAxes(box, tiling_.lanes(), input.strides, count);
  if (!access.same_in_lines) count = AddAxes(box, tiling_.lines(), input.strides, count);
  Pack(job_.movers, {inputs_[index], access.dtype, count}, box, origin, input.dtype, spare_);
  return operand;
}

NpuOpsSpanOperand RowWorker::PrepareOutput(int index, int64_t lanes, int64_t lines) {
  const Access& access = tiling_.outputs[index];
  if (access.direct) return {Origin(launch_.outputs[index]), access.dtype, false, access.pitch};
  if (!access.same_in_lines) {
    return {outputs_[index], access.dtype, false, lanes * ElementSize(access.dtype)};
  }
  const RowSums& sums = *job_.sums[index];
  subtotals_[index].Expect(job_.movers, {outputs_[index], compute_, lanes}, lines,
                           sums.At(task_, start_), [&] {
                             Box box;
                             AddAxes(box, tiling_.lanes(), sums.strides(), 1);
                             return box;
                           });
  return {outputs_[index], compute_, true, 0};
}

void RowWorker::FinishOutput(int index, int64_t count) {
  const Access& access = tiling_.outputs[index];
  if (access.direct || access.same_in_lines) return;
  Deliver(index, {outputs_[index], access.dtype, count}, tiling_.lanes(), tiling_.lines());
}

// Writes results that are packed along the two boxes to their output, or adds them to its sums.
void RowWorker::Deliver(int index, const Packed& results, const Axes& inner, const Axes& outer) {
  const Operand& output = launch_.outputs[index];
  const RowSums* const sums = job_.sums[index].get();
  const int64_t* const strides = sums ? sums->strides() : output.strides;
  Box box;
  AddAxes(box, outer, strides, AddAxes(box, inner, strides, 1));
  if (sums) return AddToSums(job_.movers, results, box, sums->At(task_, start_));
  Unpack(job_.movers, results, box, Origin(output), output.dtype, spare_);
}

void RowWorker::FlushSums() {
  for (int i = 0; i < launch_.outputs.size(); ++i) subtotals_[i].Flush(job_.movers);
}

}  // namespace npu_ops::host
