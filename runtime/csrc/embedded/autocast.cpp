// torch.autocast("npu"), as torch_npu's AutoCastOps.cpp has it: torch's lists for accelerators,
// less a few ops, and with `norm`.
#include <ATen/autocast_mode.h>

#include "embedded/device.h"
#include "embedded/library.h"

namespace npu_ops::embedded {
namespace {

bool IsCastOnCard(std::string_view op) {
  return op != "rms_norm" && op != "linalg_vecdot" && op != "vdot" &&
         op.find("upsample_") == std::string_view::npos;
}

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
#define NPU_OPS_CAST(policy, ...) \
  if (IsCastOnCard(#__VA_ARGS__)) KERNEL_PRIVATEUSEONE(__VA_ARGS__, policy)
#define NPU_OPS_LOWER(...) NPU_OPS_CAST(lower_precision_fp, __VA_ARGS__)
#define NPU_OPS_FLOAT(...) NPU_OPS_CAST(fp32, __VA_ARGS__)
#define NPU_OPS_FLOAT_RESULT(...) NPU_OPS_CAST(fp32_set_opt_dtype, __VA_ARGS__)
#define NPU_OPS_WIDEST(...) NPU_OPS_CAST(promote, __VA_ARGS__)
  AT_FORALL_LOWER_PRECISION_FP(NPU_OPS_LOWER)
  AT_FORALL_FP32(NPU_OPS_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(NPU_OPS_FLOAT_RESULT)
  AT_FORALL_PROMOTE(NPU_OPS_WIDEST)
  using namespace at;  // and these
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  m.impl("binary_cross_entropy", TORCH_FN(RefuseBinaryCrossEntropy));
}

}  // namespace npu_ops::embedded
