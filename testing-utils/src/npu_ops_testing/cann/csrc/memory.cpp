// Device memory, which faults if the host touches it, and copies.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "acl/acl.h"
#include "stand_in.h"

namespace stand_in {
namespace {

constexpr size_t kCapacity = size_t{8} << 30;  // of each device
constexpr size_t kGranule = size_t{2} << 20;
constexpr int kGarbage = 0xcd;

auto& allocations = *new std::map<uintptr_t, Allocation>;

size_t FreeBytes() {
  size_t left = kCapacity;
  for (const auto& allocation : AllocationsOn(CurrentDevice())) left -= allocation.size;
  return left;
}

void* Map(uintptr_t address, size_t size, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* start = mmap(reinterpret_cast<void*>(address), size, protection, flags, -1, 0);
  Require(start != MAP_FAILED, "the host is out of memory", ACL_ERROR_RT_MEMORY_ALLOCATION);
  return start;
}

// Addresses are never reused, so that a use after free always fails.
void* Allocate(size_t size) {
  static const auto first = reinterpret_cast<uintptr_t>(Map(0, 2 * kBackingOffset, PROT_NONE));
  static uintptr_t end = first;
  const uintptr_t address = (end / kGranule + 2) * kGranule;
  Require(size <= FreeBytes() && address + size <= first + kBackingOffset, "out of memory",
          ACL_ERROR_RT_MEMORY_ALLOCATION);
  std::memset(Map(address + kBackingOffset, size, PROT_READ | PROT_WRITE), kGarbage, size);
  allocations[address] = {address, size, CurrentDevice()};
  end = address + size;
  return reinterpret_cast<void*>(address);
}

Task Copy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  Require(size <= room, "the destination is too small");
  const bool on_device = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  return [=] {
    if (size == 0) return;
    std::memmove(on_device || kind == ACL_MEMCPY_HOST_TO_DEVICE ? Backing(to, size) : to,
                 on_device || kind == ACL_MEMCPY_DEVICE_TO_HOST ? Backing(from, size) : from, size);
  };
}

}  // namespace

std::vector<Allocation> AllocationsOn(int device) {
  std::vector<Allocation> found;
  for (const auto& [address, allocation] : allocations) {
    if (allocation.device == device) found.push_back(allocation);
  }
  return found;
}

std::byte* Backing(const void* pointer, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  auto holder = allocations.upper_bound(address);
  const bool inside = holder != allocations.begin() &&
                      (--holder, address + size <= holder->first + holder->second.size);
  Require(inside, "the range is not in device memory");
  return reinterpret_cast<std::byte*>(address + kBackingOffset);
}

extern "C" {

aclError aclrtMalloc(void** pointer, size_t size, aclrtMemMallocPolicy) {
  return Call(__func__, [&] { *pointer = Allocate(size); });
}

aclError aclrtMallocAlign32(void** pointer, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(pointer, size, policy);
}

aclError aclrtFree(void* pointer) {
  return Call(__func__, [&] {
    const auto found = allocations.find(reinterpret_cast<uintptr_t>(pointer));
    Require(found != allocations.end(), "not an allocation");
    Map(found->first + kBackingOffset, found->second.size, PROT_NONE);
    allocations.erase(found);
  });
}

aclError aclrtMallocHost(void** pointer, size_t size) {
  return Call(__func__, [&] { *pointer = std::malloc(size); });
}

aclError aclrtFreeHost(void* pointer) {
  return Call(__func__, [&] { std::free(pointer); });
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  return Call(__func__, [&] { *free = FreeBytes(), *total = kCapacity; });
}

// As on a card, this waits for no stream.
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  return Call(__func__, [&] {
    RequireNoCapture();
    Copy(to, room, from, size, kind)();
  });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return Call(__func__, [&] { Enqueue(stream, Copy(to, room, from, size, kind)); });
}

}  // extern "C"
}  // namespace stand_in
