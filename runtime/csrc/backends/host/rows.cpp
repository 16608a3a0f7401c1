#include "backends/host/rows.h"

#include <algorithm>

#include "backends/host/row_worker.h"
#include "backends/host/traversal.h"

namespace npu_ops::host {
namespace {

// As many tasks as the sums can afford, since each task keeps sums of its own.
Tasks ChooseTasks(RowJob& job) {
  const RowTiling& tiling = job.tiling;
  // From this many batches on, threads have enough to share without waiting for each other.
  const bool splits_rows = 2 * tiling.batches <= kWantedTasks;
  const int64_t parts =
      splits_rows ? std::min(kWantedTasks / tiling.batches, tiling.most_parts) : 1;
  const bool has_sums = std::ranges::any_of(job.sums, [](const auto& sums) { return !!sums; });
  Tasks tasks = {tiling.batches * parts, parts};
  if (!has_sums) return tasks;
  tasks.count = std::min(tasks.count, kWantedTasks);
  const auto affordable = [&](const auto& sums) { return !sums || sums->ShareAmong(tasks); };
  while (!std::ranges::all_of(job.sums, affordable)) {
    tasks.parts = CeilDiv(tasks.parts, 2);
    tasks.count = tasks.count > tiling.batches ? tiling.batches * tasks.parts : tasks.count / 2;
  }
  for (const auto& sums : job.sums) {
    if (sums) sums->Allocate();
  }
  return tasks;
}

void ClearSums(const RowJob& job, int64_t task) {
  for (const auto& sums : job.sums) {
    if (sums) sums->Clear(task);
  }
}

// Each task takes its batches through all the passes.
void RunWholeRows(const RowJob& job, const Tasks& tasks, ParallelFor parallel_for) {
  const int64_t segments = job.tiling.segments;
  const int64_t grain = CeilDiv(kGrainElements / 2 * tasks.count, job.launch.elements());
  Split(tasks.count, grain, job.streaming, parallel_for, [&](int64_t begin, int64_t end) {
    RowWorker worker(job);
    RowValues values = worker.OwnValues();
    for (int64_t task = begin; task < end; ++task) {
      ClearSums(job, task);
      const int64_t end_batch = tasks.FirstTile(job.tiling, task + 1) / segments;
      for (int64_t batch = tasks.FirstTile(job.tiling, task) / segments; batch < end_batch;
           ++batch) {
        worker.Seek(task, batch, values);
        worker.Begin(values);
        for (int pass = 0; pass < job.loops.pass_count; pass += job.SweepLength(pass)) {
          worker.Sweep(pass, 0, segments, values);
          worker.EndSweep(pass, values);
        }
        worker.End(values);
      }
      worker.FlushSums();
    }
  });
}

// Leaves the totals of whole rows in the first of their parts.
void JoinParts(const RowJob& job, int first_pass, std::span<const RowValues> parts) {
  const NpuOpsPass* const passes = job.loops.passes + first_pass;
  for (const RowValues& part : parts.subspan(1)) parts[0].Join(part, passes[0].totals);
  if (job.SweepLength(first_pass) == 1) return;
  parts[0].Rebase(passes[1].totals);
  for (const RowValues& part : parts.subspan(1)) {
    part.CopyTotals(parts[0], passes[0].totals);
    part.Rebase(passes[1].totals);
    parts[0].Join(part, passes[1].totals);
  }
}

// The threads share each sweep over a few long rows. This thread joins their totals in between.
void RunSplitRows(const RowJob& job, const Tasks& tasks, ParallelFor parallel_for) {
  const int64_t bytes = RowValues::Bytes(job.launch, job.WirePitch());
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(bytes * tasks.count);
  std::vector<RowValues> values;
  for (int64_t task = 0; task < tasks.count; ++task) {
    values.emplace_back(job.launch, job.movers, job.WirePitch(), &memory[task * bytes]);
  }
  // Calls `step` on each batch's first part, and hands its new values to the other parts.
  const auto for_each_batch = [&](const auto& step) {
    RowWorker worker(job);
    for (int64_t first = 0; first < tasks.count; first += tasks.parts) {
      const std::span parts(&values[first], tasks.parts);
      worker.Seek(first, first / tasks.parts, parts[0]);
      step(worker, parts);
      for (const RowValues& part : parts.subspan(1)) part.CopyValues(parts[0]);
    }
  };
  for_each_batch([&](RowWorker& worker, auto parts) { worker.Begin(parts[0]); });
  for (int pass = 0; pass < job.loops.pass_count; pass += job.SweepLength(pass)) {
    Split(tasks.count, 1, job.streaming, parallel_for, [&](int64_t begin, int64_t end) {
      RowWorker worker(job);
      for (int64_t task = begin; task < end; ++task) {
        if (pass == 0) ClearSums(job, task);
        const int64_t batch = task / tasks.parts, first_tile = batch * job.tiling.segments;
        worker.Seek(task, batch, values[task]);
        worker.Sweep(pass, tasks.FirstTile(job.tiling, task) - first_tile,
                     tasks.FirstTile(job.tiling, task + 1) - first_tile, values[task]);
        worker.FlushSums();
      }
    });
    for_each_batch([&](RowWorker& worker, auto parts) {
      JoinParts(job, pass, parts);
      worker.EndSweep(pass, parts[0]);
    });
  }
  for_each_batch([&](RowWorker& worker, auto parts) { worker.End(parts[0]); });
}

}  // namespace

void RunRowKernel(const Launch& launch, const NpuOpsRowLoops& loops, const Movers& movers,
                  bool streaming, ParallelFor parallel_for) {
  const RowTiling tiling(launch, loops);
  RowJob job = {launch, loops, movers, tiling, streaming, false, {}};
  for (int i = 0; i < launch.outputs.size(); ++i) {
    const bool per_row = launch.kernel->row_outputs >> i & 1;
    job.stores_wide |= !per_row && ElementSize(launch.outputs[i].dtype) > 2;
    if (!IsSummed(launch, launch.outputs[i])) continue;
    job.sums[i] = std::make_unique<RowSums>(launch, tiling, launch.outputs[i]);
  }
  const Tasks tasks = ChooseTasks(job);
  (tasks.parts > 1 ? RunSplitRows : RunWholeRows)(job, tasks, parallel_for);
  for (const auto& sums : job.sums) {
    if (sums) sums->WriteOutput(movers, parallel_for);
  }
}

}  // namespace npu_ops::host
