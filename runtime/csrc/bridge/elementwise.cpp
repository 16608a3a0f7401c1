// The path from an elementwise call to a launch, for every overload of every op.
#include "bridge/device.h"
#include "bridge/dispatch.h"
#include "bridge/operands.h"
#include "bridge/overlap.h"
#include "bridge/results.h"
#include "bridge/stock.h"

namespace npu_ops {
namespace {

thread_local const Handover* offered = nullptr;

// Replaces the operands that the kernel must not read as they are.
void SettleOperands(Call& call, const Tensors& results) {
  const Op& op = call.overload.op;
  const bool narrow = op.rounds_operands && c10::elementSize(call.result_type) == 2;
  if (!narrow && call.outs.empty()) return;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const at::Tensor& operand = call.operands[i];
    const bool rounds = narrow && operand.scalar_type() != call.result_type;
    const auto clobbers = [&](const at::Tensor& out) { return MayClobber(out, operand); };
    if (!rounds && std::ranges::none_of(call.outs, clobbers)) continue;
    CheckOperand(*op.forward, operand, results[0].sizes(), call.device);
    call.operands[i] = rounds ? operand.to(call.result_type) : operand.clone();
  }
}

// The dtype in which the kernel stores a result that must end up as `type`.
at::ScalarType StoredType(const Call& call, size_t index, at::ScalarType type) {
  if (const auto fixed = call.overload.op.results[index]) return *fixed;
  // A float32 result narrows as it is stored. Any other cast needs it rounded first.
  const bool narrows =
      call.result_type == at::kFloat && (type == at::kHalf || type == at::kBFloat16);
  return narrows ? type : call.result_type;
}

void Compute(const Call& call, const Tensors& results) {
  const Kernel& kernel = *call.overload.op.forward;
  const auto run = [&](const Tensors& outputs) {
    RunKernel(kernel, call.result_type, results[0].sizes(), call.operands, outputs, call.attributes,
              call.device);
  };
  if (call.outs.empty() && CurrentDevice().IsEmbedded()) return run(results);

  Tensors outputs = results;
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor& result = results[i];
    const at::ScalarType stored = StoredType(call, i, result.scalar_type());
    const auto shares = [&](const at::Tensor& other) { return MayShareElements(other, result); };
    if (stored == result.scalar_type() && CurrentDevice().IsPlain(result) &&
        !MayOverlapItself(result) && std::none_of(results.begin(), &result, shares)) {
      continue;
    }
    CheckOperand(kernel, result, result.sizes(), call.device);
    // With a leading axis, because torch_npu copies a one-axis storage over the whole storage of
    // a private format, even into a view.
    outputs[i] =
        Allocate({1, result.numel()}, std::nullopt, stored, result.device()).view(result.sizes());
  }
  run(outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!outputs[i].is_same(results[i])) results[i].copy_(outputs[i]);
  }
}

Tensors ComputeResults(Call& call) {
  Tensors results = PrepareResults(call);
  for (const at::Tensor& result : results) {
    TORCH_CHECK(result.device() == call.device, "Expected all tensors to be on the same device, ",
                "but found at least two devices, ", call.device, " and ", result.device(), "!");
  }
  SettleOperands(call, results);
  Compute(call, results);
  return results;
}

class ElementwiseKernel final : public c10::OperatorKernel {
 public:
  explicit ElementwiseKernel(const Overload& overload)
      : overload_(overload), stock_(overload.handle, c10::DispatchKey::PrivateUse1) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    if (Call* handed = Handover::Take(overload_, stack)) return Serve(*handed, keys, stack);
    Call call(overload_, *stack);
    Serve(call, keys, stack);
  }

 private:
  void Serve(Call& call, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    if (const char* reason = call.Refusal()) return FallBack(call, reason, keys, stack);
    if (overload_.op.rehearses) Rehearse(call, overload_.Arguments(*stack));
    Tensors results = ComputeResults(call);
    if (overload_.op.custom) {
      // torch does this only for its own ops.
      for (const at::Tensor& out : call.outs) out.unsafeGetTensorImpl()->bump_version();
    }
    torch::jit::drop(*stack, overload_.argument_count);
    for (at::Tensor& result : call.outs.empty() ? results : call.outs) {
      stack->emplace_back(std::move(result));
    }
  }

  void FallBack(const Call& call, const char* reason, c10::DispatchKeySet keys,
                torch::jit::Stack* stack) const {
    // The embedded device's stock kernel sizes the result before the CPU's code converts anything.
    if (CurrentDevice().IsEmbedded() && call.outs.empty() && !overload_.op.custom &&
        call.result_type != at::ScalarType::Undefined) {
      for (size_t i = 0; i < call.operands.size(); ++i) {
        const at::Tensor& operand = call.operands[i];
        if (!ConvertingChangesStrides(operand, call.result_type)) continue;
        CheckOperand(*overload_.op.forward, operand, operand.sizes(), operand.device());
        torch::jit::peek(*stack, overload_.form.operands[i], overload_.argument_count) =
            operand.clone();
      }
    }
    stock_.FallBack(reason, keys, stack);
  }

  const Overload& overload_;
  const StockKernel stock_;
};

}  // namespace

torch::CppFunction MakeElementwiseKernel(const Overload& overload) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ElementwiseKernel>(overload));
}

Handover::Handover(Call& call, const torch::jit::Stack* stack) : call_(call), stack_(stack) {
  offered = this;
}

Handover::~Handover() { offered = nullptr; }

Call* Handover::Take(const Overload& overload, const torch::jit::Stack* stack) {
  const Handover* handed = std::exchange(offered, nullptr);
  const bool ours = handed && handed->stack_ == stack && &handed->call_.overload == &overload;
  return ours ? &handed->call_ : nullptr;
}

}  // namespace npu_ops
