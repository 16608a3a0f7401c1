target_sources(npu_ops PRIVATE footprint.cpp)
