target_sources(npu_ops PRIVATE backend.cpp casts.cpp global_memory.cpp machine.cpp pipes.cpp queues.cpp
                               repeats.cpp run.cpp scalar_unit.cpp stage_rules.cpp unified_buffer.cpp vector_unit.cpp)
npu_ops_add_isa_sources(npu_ops checked_arithmetic arithmetic.cpp)

# Reports name the pipeline's headers as an op would include them.
target_compile_options(npu_ops PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/include/=)
