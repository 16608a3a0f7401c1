#include "backends/checked/global_memory.h"

#include <algorithm>

#include "backends/checked/fault.h"

namespace npu_ops::checked {
namespace {

bool SameCore(const Writer& a, const Writer& b) { return a.step == b.step && a.core == b.core; }

}  // namespace

void GlobalMemory::Add(Region region) {
  Tensor tensor{std::move(region)};
  std::ranges::sort(tensor.axes, {}, &Region::Axis::stride);
  tensor.extent = tensor.bytes = tensor.element_bytes;
  std::vector<Region::Axis> sparse;
  for (const Region::Axis& axis : tensor.axes) {
    if (axis.size == 1) continue;
    tensor.nested = tensor.nested && axis.stride >= tensor.extent;
    // Dense inner axes count as one long element.
    if (sparse.empty() && axis.stride == tensor.extent) {
      tensor.element_bytes *= axis.size;
    } else {
      sparse.push_back(axis);
    }
    tensor.extent += (axis.size - 1) * axis.stride;
    if (tensor.nested) tensor.bytes *= axis.size;
  }
  tensor.axes = std::move(sparse);
  tensors_.push_back(std::move(tensor));
}

void GlobalMemory::Read(uint64_t address, int64_t bytes) const {
  for (const Tensor& tensor : tensors_) {
    if (tensor.use == Region::Use::kOutput || !tensor.Covers(address, bytes)) continue;
    const int64_t begin = address - tensor.address;
    if (tensor.use == Region::Use::kWorkspace && tensor.FirstUnwritten(begin) < begin + bytes) {
      Violate(rule::kUninitialised, "a copy reads bytes of ", tensor.name, " that nothing wrote");
    }
    return;
  }
  Violate(rule::kBounds, "a copy reads ", bytes, " bytes that are not all within one input");
}

void GlobalMemory::Write(uint64_t address, int64_t bytes, const Writer& writer) {
  for (Tensor& tensor : tensors_) {
    if (tensor.use == Region::Use::kInput || !tensor.Covers(address, bytes)) continue;
    if (!tensor.nested) return;
    if (const int64_t begin = tensor.Number(address, bytes); begin >= 0) {
      return tensor.Record(begin, begin + bytes, writer);
    }
  }
  Violate(rule::kBounds, "a copy writes ", bytes, " bytes that are not all elements of one output");
}

void GlobalMemory::RequireAllWritten() const {
  for (const Tensor& tensor : tensors_) {
    if (tensor.use != Region::Use::kOutput || !tensor.nested) continue;
    if (const int64_t byte = tensor.FirstUnwritten(0); byte < tensor.bytes) {
      Violate(rule::kUnwritten, "no core wrote byte ", byte, " of the ", tensor.bytes, " in ",
              tensor.name);
    }
  }
}

bool GlobalMemory::Tensor::Covers(uint64_t first, int64_t count) const {
  return first >= address && count <= extent && first - address <= uint64_t(extent - count);
}

int64_t GlobalMemory::Tensor::Number(uint64_t first, int64_t count) const {
  int64_t rest = first - address, element = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t index = rest / axis->stride;
    if (index >= axis->size) return -1;
    element = element * axis->size + index;
    rest -= index * axis->stride;
  }
  return rest + count <= element_bytes ? element * element_bytes + rest : -1;
}

int64_t GlobalMemory::Tensor::FirstUnwritten(int64_t from) const {
  auto span = written.upper_bound(from);
  if (span != written.begin()) --span;
  for (; span != written.end() && span->first <= from; ++span) {
    from = std::max(from, span->second.end);
  }
  return from;
}

void GlobalMemory::Tensor::Record(int64_t begin, int64_t end, const Writer& writer) {
  auto span = written.lower_bound(begin);
  if (span != written.begin() && std::prev(span)->second.end >= begin) --span;
  // The usual case, which needs no new span: this core carries on where it stopped.
  if (span != written.end() && span->second.end == begin && SameCore(span->second.writer, writer)) {
    if (const auto next = std::next(span); next == written.end() || next->first > end) {
      span->second = {end, writer};
      return;
    }
  }
  int64_t merged_begin = begin, merged_end = end;
  while (span != written.end() && span->first <= end) {
    const Writer& earlier = span->second.writer;
    const bool same_core = SameCore(earlier, writer);
    if (span->first < end && span->second.end > begin) {
      const int64_t byte = std::max(begin, span->first);
      if (!same_core)
        Violate(rule::kRace, "core ", earlier.core, " also writes byte ", byte, " of ", name);
      if (earlier.copy > writer.finished) {
        Violate(rule::kMissingSync, "an earlier copy may still be writing byte ", byte, " of ",
                name, "; it needs a PipeBarrier");
      }
    }
    if (!same_core) {
      ++span;
      continue;
    }
    merged_begin = std::min(merged_begin, span->first);
    merged_end = std::max(merged_end, span->second.end);
    span = written.erase(span);
  }
  written.emplace(merged_begin, Span{merged_end, writer});
}

}  // namespace npu_ops::checked
