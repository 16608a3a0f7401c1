// The errors and delays that a test asks for. They are in shared memory, so that they reach the
// processes that this one starts, and a failure that a child has used up is gone here too.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Injection {
  char name[128];
  std::atomic<int> failures_left, status, delay_ms;
};

struct Table {
  pid_t owner;
  char path[64];
  std::atomic<int> count;
  Injection rows[256];

  Injection* Find(std::string_view name) {
    for (int i = 0; i < count; ++i) {
      if (rows[i].name == name) return &rows[i];
    }
    return nullptr;
  }
};

Table* MapTable(int file) {
  void* start = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return start == MAP_FAILED ? nullptr : static_cast<Table*>(start);
}

std::atomic<Table*>& CurrentTable() {
  static std::atomic<Table*> table = MapTable(open(Setting("INJECTIONS", ""), O_RDWR | O_CLOEXEC));
  return table;
}

// A process changes only a table of its own, which starts as a copy of the one that it inherited.
Table* OwnTable() {
  Table* const inherited = CurrentTable();
  if (inherited && inherited->owner == getpid()) return inherited;
  const int file = memfd_create("injections", MFD_CLOEXEC);
  Table* const table = ftruncate(file, sizeof(Table)) == 0 ? MapTable(file) : nullptr;
  if (table == nullptr) return nullptr;
  if (inherited) std::memcpy(static_cast<void*>(table), inherited, sizeof(Table));
  table->owner = getpid();
  std::snprintf(table->path, sizeof table->path, "/proc/%d/fd/%d", getpid(), file);
  return CurrentTable() = table;
}

// Returns the path by which a child finds the table, or null if there is no room.
const char* Inject(const char* name, std::atomic<int> Injection::* field, int value) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Table* const table = OwnTable();
  if (table == nullptr || std::strlen(name) >= sizeof(Injection::name)) return nullptr;
  if (table->Find(name) == nullptr) {
    if (table->count == std::ssize(table->rows)) return nullptr;
    std::strcpy(table->rows[table->count].name, name);
    ++table->count;
  }
  table->Find(name)->*field = value;
  return table->path;
}

}  // namespace

int Injected(const std::string& name) {
  Table* const table = CurrentTable();
  Injection* const row = table ? table->Find(name) : nullptr;
  if (row == nullptr) return 0;
  std::this_thread::sleep_for(std::chrono::milliseconds(row->delay_ms));
  return row->failures_left > 0 && row->failures_left-- > 0 ? row->status.load() : 0;
}

extern "C" {

const char* stand_in_fail(const char* name, int times, int status) {
  Inject(name, &Injection::status, status);
  return Inject(name, &Injection::failures_left, times);
}

const char* stand_in_delay(const char* name, int milliseconds) {
  return Inject(name, &Injection::delay_ms, milliseconds);
}

}  // extern "C"
}  // namespace stand_in
