#include "launch/trace.h"

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace npu_ops {
namespace {

struct OpenTraces {
  std::mutex mutex;
  std::vector<Events*> events;
};

std::atomic<bool> any_open{false};

// Leaked, because threads may still launch while the process exits.
OpenTraces& Open() {
  static OpenTraces* const open = [] {
    const auto unlock = [] { Open().mutex.unlock(); };
    auto* created = new OpenTraces;
    pthread_atfork([] { Open().mutex.lock(); }, unlock, unlock);
    return created;
  }();
  return *open;
}

template <typename Event>
void Append(std::vector<Event> Events::* list, const Event& event) {
  const std::lock_guard lock(Open().mutex);
  for (Events* events : Open().events) (events->*list).push_back(event);
}

}  // namespace

Trace::Trace() {
  const std::lock_guard lock(Open().mutex);
  Open().events.push_back(&events_);
  any_open = true;
}

void Trace::Close() {
  const std::lock_guard lock(Open().mutex);
  std::erase(Open().events, &events_);
  any_open = !Open().events.empty();
}

Events Trace::Snapshot() const {
  const std::lock_guard lock(Open().mutex);
  return events_;
}

bool Tracing() { return any_open.load(std::memory_order_relaxed); }
void RecordLaunch(const LaunchRecord& launch) { Append(&Events::launches, launch); }
void RecordFallback(const std::string& aten_name) { Append(&Events::fallbacks, aten_name); }
void RecordRefusal(const std::string& description) { Append(&Events::refusals, description); }

}  // namespace npu_ops
