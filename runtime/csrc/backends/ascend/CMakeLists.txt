target_sources(_core PRIVATE acl.cpp backend.cpp cann.cpp known_answer.cpp)
target_link_libraries(_core PRIVATE ${CMAKE_DL_LIBS})
