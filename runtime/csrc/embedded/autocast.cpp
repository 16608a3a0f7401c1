// torch.autocast("npu"), with the op lists that torch keeps for accelerators. torch_npu's agree.
#include <ATen/autocast_mode.h>

#include "embedded/device.h"
#include "embedded/library.h"

namespace npu_ops::embedded {
namespace {

at::Tensor RefuseBinaryCrossEntropy(const at::Tensor&, const at::Tensor&,
                                    const std::optional<at::Tensor>&, int64_t) {
  TORCH_CHECK(false,
              "binary_cross_entropy and BCELoss are unsafe to autocast, and a card refuses them. "
              "Pass logits to binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

}  // namespace

void RegisterAutocast() {
  constexpr auto kKey = c10::DispatchKey::AutocastPrivateUse1;
  NewLibrary("_", kKey).fallback(torch::CppFunction::makeFallthrough());

  torch::Library& m = NewLibrary("aten", kKey);  // torch's macros expect this name
#define NPU_OPS_LOWER(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define NPU_OPS_FLOAT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define NPU_OPS_FLOAT_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define NPU_OPS_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(NPU_OPS_LOWER)
  AT_FORALL_FP32(NPU_OPS_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(NPU_OPS_FLOAT_RESULT)
  AT_FORALL_PROMOTE(NPU_OPS_WIDEST)
  m.impl("binary_cross_entropy", TORCH_FN(RefuseBinaryCrossEntropy));
}

}  // namespace npu_ops::embedded
