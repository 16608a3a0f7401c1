target_sources(_core PRIVATE autograd.cpp backend.cpp elementwise.cpp fill.cpp host_backend.cpp
                             module.cpp op_bindings.cpp operands.cpp override.cpp)

# at::parallel_for is a template over OpenMP. It is not linked: the calls must reach the copy that
# torch has loaded, whatever its file is called, or there would be two thread pools.
target_compile_options(_core PRIVATE -fopenmp)
