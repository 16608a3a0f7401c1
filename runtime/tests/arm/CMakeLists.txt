# The host backend without torch or Python, so that it can be cross-compiled and emulated.
cmake_minimum_required(VERSION 3.22)
project(npu_ops_driver LANGUAGES CXX)

include(../../cmake/npu_ops-config.cmake)
set(CMAKE_CXX_STANDARD 20)
include_directories(../../include ../../csrc)

add_executable(npu_ops driver.cpp)
target_link_libraries(npu_ops PRIVATE ${CMAKE_DL_LIBS})
add_subdirectory(../../csrc/launch launch)
add_subdirectory(../../csrc/backends/host host)
