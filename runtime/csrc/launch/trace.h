// What ran, for npu_ops.trace(). Every open trace sees every thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launch/api.h"

namespace npu_ops {

// The checked backend's model of one launch on a card.
struct Cost {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t vector_cycles = 0;              // summed over the cores
  std::map<int64_t, int64_t> copy_sizes;  // bytes in a copy -> number of such copies
  std::vector<int64_t> core_bytes;
  std::vector<int64_t> core_cycles;
};

struct LaunchRecord {
  std::string kernel;
  std::optional<Cost> cost;
};

struct Events {
  std::vector<LaunchRecord> launches;
  std::vector<std::string> fallbacks;  // aten names, as "aten::gt.Scalar_out"
  std::vector<std::string> refusals;   // calls that an installed op passed on, with the reason
};

// Collects events from its construction until Close.
class NPU_OPS_API Trace {
 public:
  Trace();
  ~Trace() { Close(); }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  void Close();
  Events Snapshot() const;

 private:
  Events events_;
};

// Whether any trace is open: one relaxed load, so ask before building a record.
NPU_OPS_API bool Tracing();
NPU_OPS_API void RecordLaunch(const LaunchRecord& launch);
NPU_OPS_API void RecordFallback(const std::string& aten_name);
NPU_OPS_API void RecordRefusal(const std::string& description);

}  // namespace npu_ops
