#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("leaky_relu", kinds::LeakyRelu),
               NPU_OPS_KERNEL("leaky_relu_backward", kinds::LeakyReluBackward),
               NPU_OPS_KERNEL("logit", kinds::Logit), NPU_OPS_KERNEL("gt", kinds::Greater),
               NPU_OPS_KERNEL("nextafter", kinds::NextAfter),
               NPU_OPS_KERNEL("softsign", kinds::Softsign), NPU_OPS_KERNEL("widest", kinds::Widest),
               NPU_OPS_KERNEL("widest_backward", kinds::WidestBackward))
