// Shows Python the device's own pieces of work: each call of the CPU's code, and each copy. These
// are nearly the ops that torch_npu would launch. `npu-ops run` checks them against a card's
// limits, and profiles them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/pybind11.h>

#include <map>
#include <set>
#include <string>

namespace npu_ops::embedded {

// After an op with one of these names has run, calls `look` if an npu tensor of the call has more
// than `most_axes` axes, or one of the op's dtypes. Those cannot be float32, float16 or bfloat16.
// `look` gets the name, the npu operands' dtypes, the first result's dtype and the highest rank.
void WatchLimits(std::map<std::string, std::set<at::ScalarType>> dtypes, int most_axes,
                 pybind11::object look);

// After each piece of work, calls `look` with the op's name, the bytes of each argument that is not
// an `out`, the bytes written, and whether the first argument is written. A copy to or from the
// host has the name "transfer".
void WatchWork(pybind11::object look);

// Calls `look` with the thread's next sequence number whenever autograd has made nodes, and with
// whether they were made within a call of the dispatcher.
void WatchNodes(pybind11::object look);

// Once nodes are watched: whether this thread is within the attention that torch composes of
// other ops, as it does for dropout. A card has one kernel for that.
bool IsWithinAttention();

// Whether work on this tensor may skip `Work`.
bool IsUnwatched(const at::Tensor& tensor);

// One piece of work. It is made before the work runs, since that consumes the arguments.
class Work {
 public:
  Work(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);
  // Throws what a look throws.
  void Finish(c10::ArrayRef<c10::IValue> results) const;

 private:
  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> arguments_;  // empty if nobody looks
};

}  // namespace npu_ops::embedded
