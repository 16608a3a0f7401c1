// The block cache and pinned memory, as torch's allocators.
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "embedded/block_cache.h"
#include "embedded/device.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

using compat::format_size;

std::atomic<bool> was_used{false};

void Profile(void* data, int64_t change, int device) {
  if (!c10::memoryProfilingEnabled()) return;
  const Usage usage = BlockCache::Get(device).usage();
  c10::reportMemoryUsageToProfiler(data, change, usage.allocated_bytes.current,
                                   usage.reserved_bytes.current, Npu(device));
}

void FreeBlock(void* context) {
  auto* block = static_cast<Block*>(context);
  void* const data = block->data;
  const int64_t bytes = block->bytes;
  const int device = block->device;
  BlockCache::Get(device).Free(block);
  Profile(data, -bytes, device);
}

[[noreturn]] void RaiseOutOfMemory(size_t bytes, c10::Device device) {
  BlockCache& cache = BlockCache::Get(device.index());
  const size_t quota = cache.quota();
  C10_THROW_ERROR(OutOfMemoryError,
                  c10::str("NPU out of memory. Tried to allocate ", format_size(bytes),
                           " of host memory for the embedded device ", device, ", with ",
                           format_size(cache.usage().allocated_bytes.current), " in use",
                           quota == SIZE_MAX ? "" : " and " + format_size(quota) + " allowed",
                           ". Free some tensors or use smaller ones."));
}

void NoteUse() {
  if (const auto notify = at_each_use.load(std::memory_order_relaxed)) notify();
  if (!was_used.load(std::memory_order_relaxed)) was_used = true;
}

// On the current device, whatever the label says.
c10::DataPtr AllocateBlock(size_t bytes, c10::Device label) {
  NoteUse();
  if (bytes == 0) return {nullptr, label};
  Block* block = BlockCache::Get(current_index).Allocate(bytes);
  if (block == nullptr) RaiseOutOfMemory(bytes, Npu());
  Profile(block->data, bytes, block->device);
  return {block->data, block, FreeBlock, label};
}

struct NpuAllocator final : compat::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override { return AllocateBlock(bytes, Npu()); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(compat::MempoolId_t) override { BlockCache::ReleaseAll(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const Usage usage = BlockCache::Get(Resolve(index)).usage();
    c10::CachingDeviceAllocator::DeviceStats stats;
    // Sizes are not split into pools, so everything is reported under "all", which comes first.
    stats.allocation = stats.active = {usage.allocations};
    stats.allocated_bytes = stats.active_bytes = stats.requested_bytes = {usage.allocated_bytes};
    stats.segment = {usage.segments};
    stats.reserved_bytes = {usage.reserved_bytes};
    stats.num_device_alloc = usage.segments.allocated;
    stats.num_device_free = usage.segments.freed;
    stats.num_alloc_retries = usage.retries;
    stats.num_ooms = usage.failures;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    BlockCache::Get(Resolve(index)).ResetTotals();
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    BlockCache::Get(Resolve(index)).ResetPeaks();
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) NPU_OPS_OVERRIDE_SINCE_2_10 {
    return MemoryInfo(index);
  }
};

struct NpuAliasAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return AllocateBlock(bytes, c10::kCPU); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

// Copies are synchronous, so pinned memory is ordinary memory that is remembered as pinned.
class NpuPinnedAllocator final : public compat::HostAllocator {
 public:
  static NpuPinnedAllocator& Get() {
    static auto* const allocator = new NpuPinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
    void* const data = memory.get();
    const std::lock_guard lock(mutex_);
    ranges_.emplace(reinterpret_cast<uintptr_t>(data), Range{std::move(memory), bytes});
    return {data, data, Free, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  // Nothing is cached, in flight or counted.
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  bool Contains(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::lock_guard lock(mutex_);
    const auto range = ranges_.lower_bound(address);
    return range != ranges_.end() && address - range->first < range->second.bytes;
  }

 private:
  struct Range {
    c10::DataPtr memory;
    size_t bytes;
  };

  NpuPinnedAllocator() {
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void Free(void* data) {
    const std::lock_guard lock(Get().mutex_);
    Get().ranges_.erase(reinterpret_cast<uintptr_t>(data));
  }

  std::mutex mutex_;
  std::map<uintptr_t, Range, std::greater<>> ranges_;
};

// Memory from the CPU's allocator, owned through one of the first two members.
struct Adopted {
  c10::Storage storage;
  c10::DataPtr memory;
  size_t bytes;
  int device;
};

void FreeAdopted(void* context) {
  const std::unique_ptr<Adopted> adopted(static_cast<Adopted*>(context));
  BlockCache::Get(adopted->device).ForgetForeign(adopted->bytes);
}

c10::DataPtr TakeOver(const c10::Storage& host, c10::Device device, bool shared) {
  NoteUse();
  if (host.data() == nullptr) return {nullptr, device};
  const size_t bytes = host.nbytes();
  if (host.data_ptr().get_deleter() == FreeBlock) {
    c10::DataPtr block = host.set_data_ptr({nullptr, c10::kCPU});
    host.set_nbytes(0);
    block.unsafe_set_device(device);
    return block;
  }
  void* const data = host.mutable_data();
  if (!BlockCache::Get(device.index()).CountForeign(bytes)) RaiseOutOfMemory(bytes, device);
  auto* adopted = shared ? new Adopted{host, {}, bytes, device.index()}
                         : new Adopted{{}, host.set_data_ptr({}), bytes, device.index()};
  return {data, adopted, FreeAdopted, device};
}

}  // namespace

c10::Allocator* DeviceAllocator() {
  static auto* const allocator = new NpuAllocator;
  return allocator;
}

c10::Allocator* AliasAllocator() {
  static auto* const allocator = new NpuAliasAllocator;
  return allocator;
}

c10::Allocator* PinnedAllocator() { return &NpuPinnedAllocator::Get(); }
bool IsPinned(const void* data) { return NpuPinnedAllocator::Get().Contains(data); }

c10::DataPtr Adopt(const c10::Storage& host, c10::Device device) {
  return TakeOver(host, device, /*shared=*/true);
}

std::optional<c10::Storage> AdoptedBy(const c10::Storage& storage) {
  const auto* adopted = storage.data_ptr().cast_context<Adopted>(FreeAdopted);
  return adopted && adopted->storage ? std::optional(adopted->storage) : std::nullopt;
}

void MoveInto(const c10::Storage& storage, const c10::Storage& host) {
  storage.set_data_ptr_noswap(Adopt(host, storage.device()));
  storage.set_nbytes(host.nbytes());
  storage.unsafeGetStorageImpl()->set_resizable(false);
}

void Relabel(const c10::Storage& host, c10::Device device) {
  const size_t bytes = host.nbytes();
  host.set_data_ptr_noswap(TakeOver(host, device, /*shared=*/false));
  host.set_nbytes(bytes);
  host.unsafeGetStorageImpl()->set_allocator(DeviceAllocator());
  host.unsafeGetStorageImpl()->set_resizable(true);
}

void ResizeStorage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const OnDevice on_device(storage.device().index());
  c10::DataPtr resized = AllocateBlock(bytes, Npu());
  const size_t kept = std::min(bytes, storage.nbytes());
  if (kept > 0 && storage.data() != nullptr) std::memcpy(resized.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(resized));
  storage.set_nbytes(bytes);
}

bool WasUsed() { return was_used; }

std::pair<size_t, size_t> MemoryInfo(c10::DeviceIndex index) {
  const size_t total = PhysicalMemory();
  const size_t used = BlockCache::Get(Resolve(index)).usage().reserved_bytes.current;
  const size_t free = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return {std::min(free, total - std::min(used, total)), total};
}

void RegisterAllocators() {
  BlockCache::Create(device_count);
  c10::SetAllocator(c10::kPrivateUse1, DeviceAllocator());
  compat::setHostAllocator(c10::kPrivateUse1, &NpuPinnedAllocator::Get());
}

}  // namespace npu_ops::embedded
