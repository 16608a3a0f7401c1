// Streams, events and graph capture.
#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "acl/acl.h"
#include "stand_in.h"

namespace stand_in {
namespace {

constexpr size_t kQueueDepth = 2048;

struct Graph {
  aclmdlRICaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool spoilt = false;
  std::vector<Task> tasks = {};
};

// A process has one for each device. On A2 and A3, once any of its streams is set to stop on a
// failure, as torch_npu's are, a failure on any stream stops them all for good.
struct Context {
  bool stops = false;
  std::optional<Failure> failure;
};

auto& contexts = *new std::map<int, Context>;

struct Stream {
  int device = CurrentDevice();
  std::deque<Task> pending;
  uint64_t started = 0;
  Context& context = contexts[device];
  std::optional<Failure> unreported;  // in a context that does not stop
  Graph* capture = nullptr;

  uint64_t end() const { return started + pending.size(); }

  void RunTo(uint64_t position) {
    while (started < position) {
      const Task task = std::move(pending.front());
      pending.pop_front();
      ++started;
      try {
        if (!context.failure) task();
      } catch (const Failure& cause) {
        (context.stops ? context.failure : unreported) = cause;
      }
    }
  }

  void WaitFor(uint64_t position) {
    RunTo(position);
    if (context.failure) throw *context.failure;
    if (const auto failure = std::exchange(unreported, std::nullopt)) throw *failure;
  }
};

struct Event {
  Stream* stream = nullptr;
  uint64_t position = 0;
  std::chrono::steady_clock::time_point time;

  void Wait() const {
    if (stream) stream->WaitFor(position);
  }
};

auto& streams = *new std::set<Stream*>;
thread_local aclmdlRICaptureMode thread_mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;

Stream& Find(aclrtStream handle) {
  Require(streams.count(static_cast<Stream*>(handle)), "not a stream");
  return *static_cast<Stream*>(handle);
}

void Synchronize(Stream& stream) {
  if (stream.capture) stream.capture->spoilt = true;
  Require(!stream.capture, "the stream is being captured", ACL_ERROR_RT_STREAM_CAPTURED);
  stream.WaitFor(stream.end());
}

}  // namespace

int DeviceOf(aclrtStream stream) { return Find(stream).device; }

void Enqueue(aclrtStream handle, Task task) {
  Stream& stream = Find(handle);
  Require(stream.device == CurrentDevice(), "the stream belongs to another device",
          ACL_ERROR_RT_STREAM_CONTEXT);
  if (stream.context.failure) throw *stream.context.failure;
  if (stream.capture) return stream.capture->tasks.push_back(std::move(task));
  stream.pending.push_back(std::move(task));
  if (stream.pending.size() > kQueueDepth) stream.RunTo(stream.started + 1);
}

void RequireNoCapture() {
  if (thread_mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return;
  for (const Stream* stream : streams) {
    Graph* graph = stream->capture;
    if (!graph || graph->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) continue;
    const bool global = graph->mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL &&
                        thread_mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;
    if (global || graph->thread == std::this_thread::get_id()) {
      graph->spoilt = true;
      throw Failure{ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT, "not allowed during capture"};
    }
  }
}

extern "C" {

aclError aclrtCreateStream(aclrtStream* stream) {
  return Call(__func__, [&] { *stream = *streams.insert(new Stream).first; });
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return Call(__func__, [&] { Find(stream).context.stops |= mode == ACL_STOP_ON_FAILURE; });
}

// The object stays, for the events that point at it.
aclError aclrtDestroyStream(aclrtStream stream) {
  return Call(__func__, [&] { streams.erase(&Find(stream)); });
}

aclError aclrtDestroyStreamForce(aclrtStream stream) { return aclrtDestroyStream(stream); }

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return Call(__func__, [&] { Synchronize(Find(stream)); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t) {
  return Call(__func__, [&] { Synchronize(Find(stream)); });
}

aclError aclrtSynchronizeDevice() {
  return Call(__func__, [&] {
    for (Stream* stream : streams) {
      if (stream->device == CurrentDevice()) Synchronize(*stream);
    }
  });
}

aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return aclrtSynchronizeDevice(); }

// Polling is a way to wait, so each query runs one task.
aclError aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus* status) {
  return Call(__func__, [&] {
    Stream& stream = Find(handle);
    *status = stream.pending.empty() ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
    if (!stream.pending.empty()) stream.WaitFor(stream.started + 1);
  });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) {
  return Call(__func__, [&] { *event = new Event; });
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventExWithFlag(event, flag);
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream) {
  return Call(__func__, [&] {
    auto* event = static_cast<Event*>(handle);
    Enqueue(stream, [event] { event->time = std::chrono::steady_clock::now(); });
    event->stream = &Find(stream);
    event->position = event->stream->end();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return Call(__func__,
              [&] { Enqueue(stream, [now = *static_cast<Event*>(event)] { now.Wait(); }); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return Call(__func__, [&] { static_cast<Event*>(event)->Wait(); });
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* status) {
  return Call(__func__, [&] {
    const Event& event = *static_cast<Event*>(handle);
    const bool done = !event.stream || event.stream->started >= event.position;
    *status = done ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    if (!done) event.stream->WaitFor(event.stream->started + 1);
  });
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  return Call(__func__, [&] {
    const auto elapsed = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return Call(__func__, [&] { Find(stream).capture = new Graph{mode}; });
}

aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status,
                                aclmdlRI* handle) {
  return Call(__func__, [&] {
    Graph* graph = Find(stream).capture;
    *status = !graph          ? ACL_MODEL_RI_CAPTURE_STATUS_NONE
              : graph->spoilt ? ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
                              : ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE;
    if (handle) *handle = graph;
  });
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* handle) {
  return Call(__func__, [&] {
    Graph* graph = std::exchange(Find(stream).capture, nullptr);
    Require(graph, "the stream is not being captured", ACL_ERROR_RT_STREAM_NOT_CAPTURED);
    Require(!graph->spoilt, "a call spoilt the capture", ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED);
    *handle = graph;
  });
}

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) {
  return Call(__func__, [&] { std::swap(*mode, thread_mode); });
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) {
  return Call(__func__, [&] {
    for (const Task& task : static_cast<Graph*>(graph)->tasks) Enqueue(stream, task);
  });
}

aclError aclmdlRIDestroy(aclmdlRI graph) {
  return Call(__func__, [&] { delete static_cast<Graph*>(graph); });
}

}  // extern "C"
}  // namespace stand_in
