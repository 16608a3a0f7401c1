#include "bridge/node.h"

#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace npu_ops {
namespace {

namespace compiled = torch::dynamo::autograd;
using torch::autograd::variable_list;

variable_list ToList(Tensors tensors) {
  return {std::make_move_iterator(tensors.begin()), std::make_move_iterator(tensors.end())};
}

}  // namespace

bool SavedTensorsAreHooked() { return at::SavedTensorDefaultHooks::get_hooks().has_value(); }

BackwardNode::BackwardNode(const Call& call)
    : overload_(call.overload), result_type_(call.result_type), attributes_(call.attributes) {
  torch::autograd::edge_list edges;
  edges.reserve(call.operands.size());
  for (const at::Tensor& operand : call.operands) {
    edges.push_back(torch::autograd::impl::gradient_edge(operand));
  }
  set_next_edges(std::move(edges));
  const Op& op = overload_.op;
  saved_.resize(op.saves_result ? op.results.size() : call.operands.size());
  // The last attribute tells the backward kernel whether the result stands in for an operand.
  if (op.recovers) attributes_.push_back(!IsReplacedByResult(0) && !IsReplacedByResult(1));
}

bool BackwardNode::IsReplacedByResult(size_t operand) const {
  return overload_.op.recovers && !should_compute_output(operand);
}

uint32_t BackwardNode::NeededSaved() const {
  const Op& op = overload_.op;
  if (op.custom) return ~0u;  // its reference takes every operand
  uint32_t wanted = 0;
  for (size_t i = 0; i < num_outputs(); ++i) wanted |= should_compute_output(i) << i;
  return op.backward->InputsOf(wanted) >> (op.backward->inputs - saved_.size());
}

void BackwardNode::SaveOperands(const Call& call) {
  if (overload_.op.saves_result) return;
  const uint32_t needed = NeededSaved();
  for (const int i : overload_.saving_order) {
    if ((needed >> i & 1) == 0 || IsReplacedByResult(i)) continue;
    const at::Tensor& operand = call.operands[i];
    const bool is_overwritten = overload_.in_place && operand.is_same(call.operands[0]);
    saved_[i] = SavedVariable(is_overwritten ? operand.clone() : operand, false);
  }
}

void BackwardNode::SaveResults(c10::ArrayRef<c10::IValue> results) {
  const auto save = [&](const at::Tensor& result) {
    return SavedVariable(result, result.requires_grad(), overload_.in_place && result.is_view());
  };
  const uint32_t needed = overload_.op.saves_result ? NeededSaved() : 0;
  for (size_t i = 0; i < saved_.size(); ++i) {
    if (needed >> i & 1) saved_[i] = save(results[i].toTensor());
    if (IsReplacedByResult(i)) saved_[i] = save(results[0].toTensor());
  }
}

void BackwardNode::release_variables() {
  const std::lock_guard lock(mutex_);
  for (auto& variable : saved_) variable.reset_data();
}

GradientRequest BackwardNode::DescribeRequest() const {
  GradientRequest request{&overload_.op, result_type_, attributes_, {}, {}, {}};
  for (size_t i = 0; i < num_outputs(); ++i) {
    auto& target = request.targets.emplace_back();
    if (!task_should_compute_output(i)) continue;
    const auto& operand = next_edge(i).function->input_metadata(next_edge(i).input_nr);
    // A 0-dim operand from the CPU was used in the compute type. Autograd casts and moves it back.
    const at::ScalarType type = operand.device().is_cpu()
                                    ? at::promote_types(result_type_, at::kFloat)
                                    : operand.dtype().toScalarType();
    target = Target{c10::SymDimVector(operand.shape_as_dim_vector()), type};
  }
  return request;
}

variable_list BackwardNode::apply(variable_list&& upstream) {
  GradientRequest request = DescribeRequest();
  request.upstream.append(std::make_move_iterator(upstream.begin()),
                          std::make_move_iterator(upstream.end()));
  {
    const std::lock_guard lock(mutex_);
    const auto self = getptr();
    for (const auto& variable : saved_) request.saved.push_back(variable.unpack(self));
  }
  return ToList(ComputeGradients(std::move(request)));
}

void BackwardNode::compiled_args(compiled::CompiledNodeArgs& args) const {
  args.collect(static_cast<uint64_t>(reinterpret_cast<uintptr_t>(&overload_)));
  args.collect(result_type_);
  args.collect(c10::ArrayRef<double>(attributes_));
  for (const auto& variable : saved_) args.collect(variable, true);
  for (const auto& target : DescribeRequest().targets) {
    if (args.cond(target.has_value())) args.collect(c10::SymIntArrayRef(target->sizes));
  }
}

// The graph gets a function of the saved tensors and the gradients' sizes. All else is in its key.
variable_list BackwardNode::apply_with_saved(const variable_list& upstream,
                                             compiled::SwapSavedVariables& swap) {
  std::vector<c10::IValue> arguments;
  std::vector<at::TypePtr> schema;
  for (SavedVariable& variable : saved_) {
    schema.push_back(at::OptionalType::ofTensor());
    auto& argument = arguments.emplace_back();
    swap.before(variable);
    if (const at::Tensor proxy = variable.unpack(getptr()); proxy.defined()) argument = proxy;
    swap.after(variable);
  }

  GradientRequest described = DescribeRequest();
  for (auto& target : described.targets) {
    if (!target) continue;
    swap.before(target->sizes);
    arguments.emplace_back(c10::SymIntArrayRef(target->sizes));
    schema.push_back(at::ListType::ofSymInts());
    swap.after(target->sizes);
  }

  const auto function = [described, count = saved_.size()](const variable_list& upstream,
                                                           const std::vector<c10::IValue>& values) {
    GradientRequest request = described;
    request.upstream.assign(upstream.begin(), upstream.end());
    auto value = values.begin();
    const auto next = [&] { return value++->toOptional<at::Tensor>().value_or(at::Tensor()); };
    while (request.saved.size() < count) request.saved.push_back(next());
    for (auto& target : request.targets) {
      if (target) target->sizes = c10::SymDimVector(c10::SymIntArrayRef(value++->toSymIntVector()));
    }
    return ToList(ComputeGradients(std::move(request)));
  };
  const auto& compiler = compiled::getPyCompilerInterface();
  const std::string bound = compiler->bind_function(swap.get_py_compiler(), name(), function,
                                                    schema, /*is_custom_function=*/true);
  using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
  return compiler->call_function(
      swap.get_py_compiler(), "apply_functional", bound, upstream, arguments,
      compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
}

}  // namespace npu_ops
