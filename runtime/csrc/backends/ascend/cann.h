// Compiling, loading and launching with CANN. Everything here throws acl::Error on failure.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/ascend/acl.h"
#include "planner/plan.h"

namespace npu_ops::ascend {

NPU_OPS_API std::string ChipName();
NPU_OPS_API std::string PackageVersion(std::string package);
NPU_OPS_API bool IsCapturing(void* stream);

// The card's chip, or null if there is none that we support.
const planner::Chip* SupportedChip();

NPU_OPS_API int VectorCores(int device);

// That chip with the vector cores that a launch may use now, which a program can change at any
// time.
planner::Chip LimitedChip(int device, void* stream);

struct Compilation {
  std::optional<std::string> binary;  // absent if the compiler rejects the source
  std::string log;
};

NPU_OPS_API Compilation Compile(const std::string& source, const std::string& file_name,
                                const std::vector<std::string>& options);

// A compiled kernel, loaded on the thread's current device. It is never unloaded, because CANN
// 9.0.0 can then run its code in place of the next binary's.
class LoadedKernel {
 public:
  LoadedKernel(const Kernel& kernel, std::string binary);

  // A call that puts the step on the stream. It owns all that it needs.
  std::function<acl::Status()> Launcher(const planner::Step& step, void* stream) const;

 private:
  void* entries_[planner::kEntries] = {};
};

// While it lives, this thread's blocking calls do not spoil a graph that another stream captures.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();

 private:
  acl::CaptureMode mode_ = acl::kRelaxed;
};

}  // namespace npu_ops::ascend
