cmake_minimum_required(VERSION 3.22)
project(npu_ops_runtime LANGUAGES CXX)

# Another compiler's OpenMP calls would not reach the thread pool that torch's wheels ship.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "npu-ops-runtime needs g++ 11 or later, not ${CMAKE_CXX_COMPILER_ID} "
                      "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to one.")
endif()

include(cmake/npu_ops-config.cmake)
include(cmake/bridges.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
add_compile_options(-Wall -Wextra -ffp-contract=off)
include_directories(include csrc)

# Everything that needs neither torch nor Python.
add_library(npu_ops SHARED)
target_link_libraries(npu_ops PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS npu_ops DESTINATION npu_ops)

npu_ops_add_extension(_core)

# Each folder adds its sources to npu_ops and _core, or a library of its own.
file(GLOB parts CONFIGURE_DEPENDS csrc/*/CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# Each folder is compiled as one file, since most of a small file's time goes to the standard
# headers. So two files of one folder cannot use the same private name.
get_target_property(sources npu_ops SOURCES)
foreach(source IN LISTS sources)
  if(source MATCHES "/csrc/(.*)/[^/]*\\.cpp$")
    string(MAKE_C_IDENTIFIER ${CMAKE_MATCH_1} folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endif()
endforeach()
set_target_properties(npu_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

npu_ops_build_bridges()

# Ops outside the repository build against these.
install(DIRECTORY include DESTINATION npu_ops)
install(FILES cmake/npu_ops-config.cmake DESTINATION npu_ops/cmake)
