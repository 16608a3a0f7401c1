// The functions that the bridge puts in torch's dispatch table.
#pragma once

#include <torch/library.h>

#include "bridge/call.h"

namespace npu_ops {

torch::CppFunction MakeAutogradKernel(const Overload& overload);
torch::CppFunction MakeElementwiseKernel(const Overload& overload);
torch::CppFunction MakeFillKernel(const Op& op, const c10::OperatorHandle& handle);

// Redispatches a call that has been worked out already, straight to the device's kernel.
void HandOver(Call& call, torch::jit::Stack* stack);

}  // namespace npu_ops
