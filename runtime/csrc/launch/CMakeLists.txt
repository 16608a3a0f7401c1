target_sources(npu_ops PRIVATE launch.cpp library.cpp tally.cpp trace.cpp)
