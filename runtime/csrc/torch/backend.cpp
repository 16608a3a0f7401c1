#include "torch/backend.h"

namespace npu_ops {
namespace {

// Leaked, because threads may still launch while the process exits.
Backend* current = nullptr;

}  // namespace

void SetBackend(std::unique_ptr<Backend> backend) {
  TORCH_CHECK(current == nullptr, "npu_ops: the backend is already chosen");
  current = backend.release();
}

Backend& CurrentBackend() { return *current; }

}  // namespace npu_ops
