target_sources(_core PRIVATE ascend.cpp checked.cpp footprints.cpp fused_node.cpp host.cpp kernels.cpp module.cpp
               ops.cpp signature.cpp trace.cpp)
