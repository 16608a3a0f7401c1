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

  void SaveOperands(const Call& call, bool compiling);
  void SaveResults(c10::ArrayRef<c10::IValue> results);

  std::string name() const override { return overload_.form.node_name; }
  void release_variables() override;

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override;
  variable_list apply_with_saved(const variable_list& upstream,
                                 torch::dynamo::autograd::SwapSavedVariables& swap) override;

 private:
  // An operand that only the kernel needs: the result can stand in for it. Hooks turn off torch's
  // check of versions, so the node keeps its own.
  struct Spare {
    int index;
    c10::VariableVersion counter;
    uint32_t version;
  };

  variable_list apply(variable_list&& upstream) override;

  void SaveSpare(int index, const at::Tensor& operand);
  bool IsSpare(int index) const;
  bool HasLostSpare() const;
  uint32_t NeededSaved() const;
  GradientRequest DescribeRequest() const;

  const Overload& overload_;
  const at::ScalarType result_type_;
  const Attributes attributes_;
  c10::SmallVector<SavedVariable, 2> saved_;  // the operands, or the results
  c10::SmallVector<Spare, 1> spares_;
  SavedVariable result_;  // only beside spares
};

// Whether hooks will see what is saved, as they do in both passes of a checkpoint.
bool SavedTensorsAreHooked();

}  // namespace npu_ops
