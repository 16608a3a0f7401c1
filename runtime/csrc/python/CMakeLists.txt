target_sources(_core PRIVATE ascend.cpp checked.cpp host.cpp kernels.cpp module.cpp ops.cpp trace.cpp)
