target_sources(npu_ops PRIVATE launch.cpp library.cpp trace.cpp)
