// Host memory in size classes, kept for reuse so that a new tensor takes no page faults.
#pragma once

#include <c10/core/Allocator.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace npu_ops::embedded {

struct Block {
  struct Links {
    Block* newer = nullptr;
    Block* older = nullptr;
  };

  void* data;
  size_t capacity;
  size_t size_class;
  int device;
  size_t bytes = 0;  // as requested
  Links in_class = {};
  Links in_cache = {};
};

using c10::CachingAllocator::Stat;

struct Usage {
  Stat allocations;
  Stat allocated_bytes;  // as requested
  Stat segments;
  Stat reserved_bytes;  // capacity, live or cached
  int64_t retries = 0;
  int64_t failures = 0;
};

// Each device has one. Thread-safe and fork-safe. One lock serves all sizes: uncontended, it is
// cheaper than the atomic operations that exact statistics would need without it.
class BlockCache {
 public:
  // Called once, before anything else.
  static void Create(int devices);
  static BlockCache& Get(int device);

  // Null beyond the quota, or if the system refuses even once the caches are released.
  Block* Allocate(size_t bytes);
  void Free(Block* block);
  // Returns every cached block to the system, and says whether there was any.
  static bool ReleaseAll();

  // For memory that the device holds but did not allocate. False beyond the quota.
  bool CountForeign(size_t bytes);
  void ForgetForeign(size_t bytes);

  // The most bytes that may be in use at once.
  void SetQuota(size_t bytes);
  size_t quota();

  Usage usage();
  void ResetPeaks();
  void ResetTotals();

 private:
  // Ordered by the time of freeing.
  template <Block::Links Block::* links>
  struct List {
    Block* newest = nullptr;
    Block* oldest = nullptr;

    void Push(Block* block);
    void Erase(Block* block);
  };
  using CacheList = List<&Block::in_cache>;

  static constexpr size_t kSizeClasses = 400;

  explicit BlockCache(int device);
  // Counts a failure if `bytes` more would pass the quota.
  bool RefusesToGrow(size_t bytes);
  // Before `bytes` more are taken from the system, evicts blocks of any device so that live and
  // cached memory together stay near the peak of live memory.
  void MakeRoom(size_t bytes);
  // Returns at least `bytes` to the system, or all that is cached, and says how many it returned.
  size_t Evict(size_t bytes);
  void Lend(Block* block, size_t bytes);
  void Uncache(Block* block);
  // Takes out the oldest blocks, for the caller to destroy once the lock is open.
  CacheList ShrinkTo(size_t bytes);
  // Says how many of their bytes were malloc's.
  static size_t Destroy(const CacheList& blocks);

  const int device_;
  std::mutex mutex_;
  std::array<List<&Block::in_class>, kSizeClasses> classes_;
  CacheList cached_;
  size_t cached_bytes_ = 0;
  const size_t cache_limit_;
  std::atomic<size_t> unchecked_growth_{0};
  size_t quota_ = SIZE_MAX;
  Usage usage_;
};

size_t PhysicalMemory();

}  // namespace npu_ops::embedded
