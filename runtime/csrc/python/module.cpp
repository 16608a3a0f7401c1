#include "python/module.h"

PYBIND11_MODULE(_core, module) {
  using namespace npu_ops::python;
  BindTrace(module);
  BindKernels(module);
  BindFootprints(module);
  BindOps(module);
  BindSignature(module);
  BindFusedNode(module);
  BindHost(module);
  BindChecked(module);
  BindAscend(module);
}
