target_sources(npu_ops PRIVATE abi1.cpp launch.cpp library.cpp tally.cpp trace.cpp)
