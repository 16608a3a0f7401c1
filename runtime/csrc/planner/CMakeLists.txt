target_sources(npu_ops PRIVATE buffers.cpp chip.cpp cost.cpp estimate.cpp layout.cpp plan.cpp
               profile.cpp search.cpp source.cpp staging.cpp steps.cpp wrappers.cpp)

# The planner shares the pipeline's headers, which build against the checked backend's Ascend C.
set(include ${PROJECT_SOURCE_DIR}/include)
target_include_directories(npu_ops PRIVATE ${include}/npu_ops/checked ${CMAKE_CURRENT_BINARY_DIR})

# The text of every header that a device program may include, for source.cpp.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${include} ${include}/npu_ops/*.h
     ${include}/npu_ops/functions/*.h ${include}/npu_ops/pipeline/*.h)
list(REMOVE_ITEM headers npu_ops/abi.h npu_ops/bindings.h npu_ops/simulator.h)
set(entries "")
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${include}/${header})
  file(READ ${include}/${header} text)
  string(APPEND entries "{\"${header}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_headers.inc CONTENT "@entries@" @ONLY)
