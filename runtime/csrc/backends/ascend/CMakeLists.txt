target_sources(npu_ops PRIVATE acl.cpp backend.cpp cann.cpp first_run.cpp known_answer.cpp)
