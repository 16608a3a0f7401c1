// Compiling, loading and launching with CANN. Everything here throws acl::Error on failure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/ascend/acl.h"
#include "planner/plan.h"

namespace npu_ops::ascend {

std::string Chip();
// Its description. Only for a chip that is supported.
const planner::Chip& Target();
std::string PackageVersion(std::string package);
bool IsCapturing(void* stream);

struct Compilation {
  std::optional<std::string> binary;  // absent if the compiler rejects the source
  std::string log;
};

Compilation Compile(const std::string& source, const std::string& file_name,
                    const std::vector<std::string>& options);

// A compiled kernel, loaded on one device, which must be the thread's current one.
class LoadedKernel {
 public:
  LoadedKernel(std::string binary, int device);
  ~LoadedKernel();
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;

  int cores() const { return cores_; }
  void Enqueue(const std::vector<planner::Step>& steps, void* stream) const;

 private:
  const std::string binary_;  // CANN may read it until it is unloaded
  int64_t cores_ = 0;
  void* handle_ = nullptr;
  void* function_ = nullptr;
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
