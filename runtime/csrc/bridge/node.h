// The node that a call leaves in the autograd graph.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "bridge/call.h"
#include "bridge/gradients.h"

namespace npu_ops {

class BackwardNode final : public torch::autograd::Node {
  using variable_list = torch::autograd::variable_list;
  using SavedVariable = torch::autograd::SavedVariable;

 public:
  // Made before the forward kernel runs, since that may overwrite an operand.
  explicit BackwardNode(const Call& call);

  void SaveOperands(const Call& call);
  void SaveResults(c10::ArrayRef<c10::IValue> results);

  std::string name() const override { return overload_.form.node_name; }
  void release_variables() override;

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override;
  variable_list apply_with_saved(const variable_list& upstream,
                                 torch::dynamo::autograd::SwapSavedVariables& swap) override;

 private:
  variable_list apply(variable_list&& upstream) override;

  bool IsReplacedByResult(size_t operand) const;
  uint32_t NeededSaved() const;
  GradientRequest DescribeRequest() const;

  const Overload& overload_;
  const at::ScalarType result_type_;
  Attributes attributes_;
  c10::SmallVector<SavedVariable, 2> saved_;  // the operands, or the results
};

// Whether hooks will see what is saved, as they do in both passes of a checkpoint.
bool SavedTensorsAreHooked();

}  // namespace npu_ops
