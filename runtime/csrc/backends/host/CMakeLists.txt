target_sources(npu_ops PRIVATE backend.cpp isa.cpp run.cpp traversal.cpp worker.cpp
               rows.cpp row_sums.cpp row_tiling.cpp row_values.cpp row_worker.cpp)
npu_ops_add_isa_sources(npu_ops movers movers.cpp)
