target_sources(
  _core PRIVATE autograd.cpp call.cpp device.cpp elementwise.cpp fill.cpp gradients.cpp node.cpp
                op.cpp operands.cpp results.cpp stock.cpp torch_npu.cpp)
