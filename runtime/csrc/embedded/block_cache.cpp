#include "embedded/block_cache.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <new>
#include <span>

// AddressSanitizer is told which bytes of a block are in use, or reuse would hide every overrun.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes)
#endif

namespace npu_ops::embedded {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestBlock = size_t{1} << 52;
// Live and cached memory may pass the peak of live memory by an eighth, or by this if it is more.
constexpr size_t kLeastSlack = size_t{64} << 20;
constexpr size_t kMostCached = size_t{4} << 30;
// A device checks that bound each time it has taken this much from the system.
constexpr size_t kGrowthBetweenChecks = size_t{1} << 20;

std::span<BlockCache*> caches;
// Over all devices, which share the host's memory, since the caches were last released.
std::atomic<size_t> peak_live_bytes{0};

struct SizeClass {
  size_t index;
  size_t capacity;
};

// Eight classes to each doubling, so at most an eighth of a block is spare.
constexpr SizeClass Classify(size_t bytes) {
  const size_t last_line = (bytes - 1) / kAlignment;
  const size_t shift = std::bit_width(last_line >> 4);
  const size_t step = last_line >> shift;
  return {8 * shift + step, ((step + 1) << shift) * kAlignment};
}

void* MapHugePages(size_t capacity) {
  void* mapped = mmap(nullptr, capacity + kHugePage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* data = static_cast<char*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(data + capacity, kHugePage - lead);
  madvise(data, capacity, MADV_HUGEPAGE);
  return data;
}

Block* NewBlock(SizeClass size, int device) {
  auto* block = new (std::nothrow) Block{nullptr, size.capacity, size.index, device};
  if (block == nullptr) return nullptr;
  block->data = size.capacity >= kHugePage ? MapHugePages(size.capacity)
                                           : std::aligned_alloc(kAlignment, size.capacity);
  if (block->data == nullptr) {
    delete block;
    return nullptr;
  }
  ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
  return block;
}

void DeleteBlock(Block* block) {
  ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
  if (block->capacity >= kHugePage) {
    munmap(block->data, block->capacity);
  } else {
    std::free(block->data);
  }
  delete block;
}

auto Counters(Usage& usage) {
  return std::array{&usage.allocations, &usage.allocated_bytes, &usage.segments,
                    &usage.reserved_bytes};
}

}  // namespace

size_t PhysicalMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

template <Block::Links Block::* links>
void BlockCache::List<links>::Push(Block* block) {
  block->*links = {nullptr, newest};
  (newest ? (newest->*links).newer : oldest) = block;
  newest = block;
}

template <Block::Links Block::* links>
void BlockCache::List<links>::Erase(Block* block) {
  const auto [newer, older] = block->*links;
  (newer ? (newer->*links).older : newest) = older;
  (older ? (older->*links).newer : oldest) = newer;
}

BlockCache::BlockCache(int device)
    : device_(device), cache_limit_(std::clamp(PhysicalMemory() / 8, kLeastSlack, kMostCached)) {
  static_assert(Classify(kLargestBlock).index < kSizeClasses);
}

void BlockCache::Create(int devices) {
  caches = {new BlockCache*[devices], static_cast<size_t>(devices)};
  for (int device = 0; device < devices; ++device) caches[device] = new BlockCache(device);
  const auto lock = [] {
    for (BlockCache* cache : caches) cache->mutex_.lock();
  };
  const auto unlock = [] {
    for (BlockCache* cache : caches) cache->mutex_.unlock();
  };
  pthread_atfork(lock, unlock, unlock);
}

BlockCache& BlockCache::Get(int device) { return *caches[device]; }

Block* BlockCache::Allocate(size_t bytes) {
  Block* block = nullptr;
  bool retried = false;
  if (bytes <= kLargestBlock) {
    const SizeClass size = Classify(bytes);
    {
      const std::lock_guard lock(mutex_);
      if (RefusesToGrow(bytes)) return nullptr;
      if (Block* cached = classes_[size.index].newest) {
        Uncache(cached);
        Lend(cached, bytes);
        return cached;
      }
    }
    MakeRoom(size.capacity);
    block = NewBlock(size, device_);
    retried = block == nullptr && ReleaseAll();
    if (retried) block = NewBlock(size, device_);
  }
  const std::lock_guard lock(mutex_);
  usage_.retries += retried;
  if (block == nullptr) {
    ++usage_.failures;
    return nullptr;
  }
  usage_.segments.increase(1);
  usage_.reserved_bytes.increase(block->capacity);
  Lend(block, bytes);
  return block;
}

void BlockCache::MakeRoom(size_t bytes) {
  if (unchecked_growth_.fetch_add(bytes) + bytes < kGrowthBetweenChecks) return;
  unchecked_growth_ = 0;
  if (bytes > PhysicalMemory()) return;  // a request that cannot be met sets no peak
  size_t live = bytes, cached = 0;
  for (BlockCache* cache : caches) {
    const std::lock_guard lock(cache->mutex_);
    live += cache->usage_.reserved_bytes.current - cache->cached_bytes_;
    cached += cache->cached_bytes_;
  }
  const size_t peak = std::max(peak_live_bytes.load(), live);
  peak_live_bytes = peak;
  const size_t allowed = peak + std::max(peak / 8, kLeastSlack) - live;
  // This device comes last, since it is the likeliest to use its blocks again.
  for (size_t i = 1; i <= caches.size() && cached > allowed; ++i) {
    cached -= std::min(cached, caches[(device_ + i) % caches.size()]->Evict(cached - allowed));
  }
}

void BlockCache::Free(Block* block) {
  ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
  CacheList evicted;
  {
    const std::lock_guard lock(mutex_);
    usage_.allocations.decrease(1);
    usage_.allocated_bytes.decrease(block->bytes);
    if (block->capacity > cache_limit_) {
      usage_.segments.decrease(1);
      usage_.reserved_bytes.decrease(block->capacity);
      evicted.Push(block);
    } else {
      classes_[block->size_class].Push(block);
      cached_.Push(block);
      cached_bytes_ += block->capacity;
      evicted = ShrinkTo(cache_limit_);
    }
  }
  Destroy(evicted);
}

size_t BlockCache::Evict(size_t bytes) {
  CacheList evicted;
  size_t freed = 0;
  {
    const std::lock_guard lock(mutex_);
    freed = cached_bytes_;
    evicted = ShrinkTo(cached_bytes_ - std::min(bytes, cached_bytes_));
    freed -= cached_bytes_;
  }
  // Small blocks would stay in malloc's heap, where a mapped block cannot use their pages.
  if (Destroy(evicted) >= kGrowthBetweenChecks) malloc_trim(0);
  return freed;
}

bool BlockCache::ReleaseAll() {
  size_t freed = 0;
  for (BlockCache* cache : caches) freed += cache->Evict(SIZE_MAX);
  peak_live_bytes = 0;
  return freed > 0;
}

bool BlockCache::RefusesToGrow(size_t bytes) {
  const bool refused = usage_.allocated_bytes.current + bytes > quota_;
  usage_.failures += refused;
  return refused;
}

void BlockCache::Lend(Block* block, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
  block->bytes = bytes;
  usage_.allocations.increase(1);
  usage_.allocated_bytes.increase(bytes);
}

void BlockCache::Uncache(Block* block) {
  classes_[block->size_class].Erase(block);
  cached_.Erase(block);
  cached_bytes_ -= block->capacity;
}

BlockCache::CacheList BlockCache::ShrinkTo(size_t bytes) {
  CacheList evicted;
  while (cached_bytes_ > bytes) {
    Block* block = cached_.oldest;
    Uncache(block);
    usage_.segments.decrease(1);
    usage_.reserved_bytes.decrease(block->capacity);
    evicted.Push(block);
  }
  return evicted;
}

size_t BlockCache::Destroy(const CacheList& blocks) {
  size_t heap_bytes = 0;
  for (Block* block = blocks.oldest; block != nullptr;) {
    Block* next = block->in_cache.newer;
    if (block->capacity < kHugePage) heap_bytes += block->capacity;
    DeleteBlock(block);
    block = next;
  }
  return heap_bytes;
}

bool BlockCache::CountForeign(size_t bytes) {
  MakeRoom(bytes);
  const std::lock_guard lock(mutex_);
  if (RefusesToGrow(bytes)) return false;
  usage_.allocations.increase(1);
  usage_.allocated_bytes.increase(bytes);
  usage_.segments.increase(1);
  usage_.reserved_bytes.increase(bytes);
  return true;
}

void BlockCache::ForgetForeign(size_t bytes) {
  const std::lock_guard lock(mutex_);
  usage_.allocations.decrease(1);
  usage_.allocated_bytes.decrease(bytes);
  usage_.segments.decrease(1);
  usage_.reserved_bytes.decrease(bytes);
}

void BlockCache::SetQuota(size_t bytes) {
  const std::lock_guard lock(mutex_);
  quota_ = bytes;
}

size_t BlockCache::quota() {
  const std::lock_guard lock(mutex_);
  return quota_;
}

Usage BlockCache::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void BlockCache::ResetPeaks() {
  const std::lock_guard lock(mutex_);
  for (Stat* counter : Counters(usage_)) counter->reset_peak();
}

void BlockCache::ResetTotals() {
  const std::lock_guard lock(mutex_);
  for (Stat* counter : Counters(usage_)) counter->reset_accumulated();
  usage_.retries = usage_.failures = 0;
}

}  // namespace npu_ops::embedded
