#include "launch/tally.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <system_error>

namespace npu_ops {
namespace {

struct Row {
  std::atomic<uint64_t> count;
  std::atomic<uint64_t> key;  // of the whole name, or 0 while the row is free
  char name[48];
};
static_assert(sizeof(Row) == 64);

// The first row counts fallbacks, the second counts copies, and the others are a hash table of
// kernels.
std::span<Row> rows;

}  // namespace

void OpenTally(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) throw std::system_error(errno, std::generic_category(), path);
  const size_t bytes = lseek(file, 0, SEEK_END);
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int error = errno;
  close(file);
  if (data == MAP_FAILED) throw std::system_error(error, std::generic_category(), path);
  rows = {static_cast<Row*>(data), bytes / sizeof(Row)};
}

void TallyLaunch(std::string_view kernel) {
  if (rows.empty()) return;
  const std::span<Row> table = rows.subspan(2);
  const uint64_t key = std::hash<std::string_view>()(kernel) | 1;
  for (size_t probe = 0; probe < table.size(); ++probe) {
    Row& row = table[(key + probe) % table.size()];
    uint64_t found = row.key;
    if (found == 0 && row.key.compare_exchange_strong(found, key)) {
      kernel.copy(row.name, sizeof(row.name));
    } else if (found != key) {
      continue;
    }
    ++row.count;
    return;
  }
}

void TallyFallback() {
  if (!rows.empty()) ++rows[0].count;
}

void TallyCopy() {
  if (!rows.empty()) ++rows[1].count;
}

}  // namespace npu_ops
