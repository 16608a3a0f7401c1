#include "backends/host/row_sums.h"

#include <algorithm>

#include "backends/host/staging.h"

namespace npu_ops::host {

RowSums::RowSums(const Launch& launch, const RowTiling& tiling, const Operand& output)
    : launch_(launch), tiling_(tiling), output_(output) {
  std::fill_n(strides_, launch.rank, 0);
  const auto keep = [&](int axis) {
    if (output.strides[axis] == 0) return;
    axes_.Add(axis);
    strides_[axis] = size_;
    size_ *= launch.sizes[axis];
  };
  // In the order of the tiles, so that consecutive tiles touch a short range.
  for (int axis = 0; axis < launch.rank; ++axis) {
    if (tiling.counts[axis] == 1) keep(axis);
  }
  std::ranges::for_each(tiling.order, keep);
}

RowSums::Range RowSums::RangeOf(int64_t first_tile, int64_t last_tile) const {
  int64_t first[kMaxRank], last[kMaxRank];
  tiling_.Locate(first_tile, launch_.rank, first);
  tiling_.Locate(last_tile, launch_.rank, last);
  // Inside the outermost axis along which the two differ, the tiles between them reach everywhere.
  bool everywhere = false;
  for (int i = tiling_.order.size() - 1; i >= 0; --i) {
    const int axis = tiling_.order[i];
    if (everywhere) first[axis] = 0, last[axis] = launch_.sizes[axis];
    everywhere |= first[axis] != last[axis];
  }
  Range range = {0, 1, 0};
  for (const int axis : axes_) {
    range.begin += first[axis] * strides_[axis];
    range.end +=
        (std::min(last[axis] + tiling_.extents[axis], launch_.sizes[axis]) - 1) * strides_[axis];
  }
  return range;
}

bool RowSums::ShareAmong(const Tasks& tasks) {
  ranges_.clear();
  total_size_ = 0;
  for (int64_t task = 0; task < tasks.count; ++task) {
    Range range = RangeOf(tasks.FirstTile(tiling_, task), tasks.FirstTile(tiling_, task + 1) - 1);
    range.place = total_size_;
    // Whole cache lines, or nearly, keep threads from writing to the same one.
    total_size_ += range.end - range.begin + 8;
    ranges_.push_back(range);
  }
  return total_size_ <= 2 * size_ + 8 * tasks.count + launch_.elements() / 32;
}

void RowSums::Allocate() { sums_ = std::make_unique_for_overwrite<double[]>(total_size_); }

void RowSums::Clear(int64_t task) {
  const Range& range = ranges_[task];
  std::fill_n(&sums_[range.place], range.end - range.begin, 0.0);
}

double* RowSums::At(int64_t task, const int64_t* index) const {
  int64_t place = ranges_[task].place - ranges_[task].begin;
  for (const int axis : axes_) place += index[axis] * strides_[axis];
  return &sums_[place];
}

void RowSums::WriteOutput(const Movers& movers, ParallelFor parallel_for) const {
  constexpr int64_t kChunk = 1024;
  const int element_size = ElementSize(output_.dtype);
  Box box;
  for (const int axis : axes_) box.Add(launch_.sizes[axis], output_.strides[axis], strides_[axis]);
  std::vector<std::byte> packed(box.IsDense() ? 0 : size_ * element_size);
  auto* const origin = static_cast<std::byte*>(output_.data);
  std::byte* const rounded = box.IsDense() ? origin : packed.data();

  const int64_t chunks = CeilDiv(size_, kChunk), grain = CeilDiv(chunks * 65536, total_size_);
  Split(chunks, grain, false, parallel_for, [&](int64_t first_chunk, int64_t end_chunk) {
    for (int64_t begin = first_chunk * kChunk; begin < end_chunk * kChunk; begin += kChunk) {
      const int64_t count = std::min(kChunk, size_ - begin);
      double totals[kChunk];
      std::fill_n(totals, count, 0.0);
      for (const Range& range : ranges_) {
        const int64_t from = std::max(begin, range.begin), to = std::min(begin + count, range.end);
        if (from >= to) continue;
        movers.accumulate(totals + (from - begin), &sums_[range.place + from - range.begin],
                          NPU_OPS_FLOAT64, {to - from, 1, 1, 0});
      }
      movers.convert(rounded + begin * element_size, output_.dtype, totals, NPU_OPS_FLOAT64, count);
    }
  });
  if (box.IsDense()) return;
  Unpack(movers, {rounded, output_.dtype, size_}, box, origin, output_.dtype, nullptr);
}

}  // namespace npu_ops::host
