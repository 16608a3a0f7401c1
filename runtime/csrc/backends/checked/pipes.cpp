#include "backends/checked/pipes.h"

#include <algorithm>
#include <utility>

#include "backends/checked/fault.h"

namespace npu_ops::checked {
namespace {

std::string FlagName(int source, int target, int64_t id) {
  return std::string("flag ") + PipeName(source) + "_" + PipeName(target) + " " +
         std::to_string(id);
}

}  // namespace

const char* PipeName(int pipe) { return std::array{"MTE2", "V", "MTE3", "ALL", "S"}[pipe]; }

Clock Pipes::Signal(Pipe pipe) const {
  Clock signal = known_[pipe];
  signal[pipe] = issued_[pipe];
  return signal;
}

void Pipes::Await(Pipe pipe, const Clock& signal) {
  for (int other = 0; other < kPipeCount; ++other) {
    known_[pipe][other] = std::max(known_[pipe][other], signal[other]);
  }
}

void Pipes::Barrier(int pipe) {
  if (pipe == kEveryPipe) {
    std::ranges::fill(known_, issued_);
  } else {
    known_[pipe][pipe] = issued_[pipe];
  }
}

int Pipes::FreeEvent(Pipe source, Pipe target) const {
  for (int id = 0; id < kEventCount; ++id) {
    if (!events_[source][target][id].reserved) return id;
  }
  Violate(rule::kQueue, "all ", kEventCount, " events from ", PipeName(source), " to ",
          PipeName(target), " are in use");
}

int Pipes::Reserve(Pipe source, Pipe target) {
  const int id = FreeEvent(source, target);
  events_[source][target][id].reserved = true;
  return id;
}

void Pipes::SetFlag(Pipe source, Pipe target, int64_t id) {
  RequireRange("the event id", id, 0, kEventCount - 1);
  Event& event = events_[source][target][id];
  if (event.signal) Violate(rule::kUnmatchedSync, FlagName(source, target, id), " is set already");
  event.signal = Signal(source);
}

void Pipes::WaitFlag(Pipe source, Pipe target, int64_t id) {
  RequireRange("the event id", id, 0, kEventCount - 1);
  Event& event = events_[source][target][id];
  if (!event.signal) {
    Violate(rule::kUnmatchedSync, FlagName(source, target, id), " is not set: the core would hang");
  }
  Await(target, *event.signal);
  event.signal.reset();
}

void Pipes::Close() {
  Barrier(kEveryPipe);
  for (int source = 0; source < kPipeCount; ++source) {
    for (int target = 0; target < kPipeCount; ++target) {
      for (int id = 0; id < kEventCount; ++id) {
        const Event event = std::exchange(events_[source][target][id], {});
        if (!event.signal || event.reserved) continue;
        Violate(rule::kUnmatchedSync, FlagName(source, target, id), " was never waited for");
      }
    }
  }
}

}  // namespace npu_ops::checked
