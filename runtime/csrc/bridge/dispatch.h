// The functions that the bridge puts in torch's dispatch table.
#pragma once

#include <torch/library.h>

#include "bridge/call.h"

namespace npu_ops {

torch::CppFunction MakeAutogradKernel(const Overload& overload);
torch::CppFunction MakeElementwiseKernel(const Overload& overload);
torch::CppFunction MakeFillKernel(const Op& op, const c10::OperatorHandle& handle);

// While it lives, the device's kernel takes this call as it is, and does not work it out again.
// It is reached through the dispatcher, in case another library has since overridden it.
class Handover {
 public:
  Handover(Call& call, const torch::jit::Stack* stack);
  ~Handover();
  Handover(const Handover&) = delete;

  static Call* Take(const Overload& overload, const torch::jit::Stack* stack);

 private:
  Call& call_;
  const torch::jit::Stack* const stack_;
};

}  // namespace npu_ops
