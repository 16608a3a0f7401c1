target_sources(npu_ops PRIVATE launch.cpp trace.cpp)
