target_sources(_core PRIVATE ascend.cpp checked.cpp host.cpp kernels.cpp module.cpp ops.cpp trace.cpp)

# at::parallel_for is a template over OpenMP. It is not linked: the calls must reach the copy that
# torch has loaded, whatever its file is called, or there would be two thread pools.
target_compile_options(_core PRIVATE -fopenmp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/include/npu_ops/checked)
