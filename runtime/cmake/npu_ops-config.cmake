# npu_ops_add_op() builds an op's library from csrc/kernel.h and csrc/bindings.cpp.
include_guard(GLOBAL)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH NPU_OPS_ROOT)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(NPU_OPS_ISAS baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(NPU_OPS_ISAS baseline neon)
else()
  set(NPU_OPS_ISAS baseline)
endif()
set(NPU_OPS_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(NPU_OPS_FLAGS_avx512 ${NPU_OPS_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

# Compiles the sources into `target` once for each instruction set, with NPU_OPS_HOST_ISA naming
# it. The target's other sources see NPU_OPS_HAS_<isa>.
function(npu_ops_add_isa_sources target name)
  foreach(isa IN LISTS NPU_OPS_ISAS)
    set(objects ${name}_${isa})
    add_library(${objects} OBJECT ${ARGN})
    _npu_ops_kernel_settings(${objects})
    target_compile_definitions(${objects} PRIVATE NPU_OPS_HOST_ISA=${isa} NPU_OPS_IS_${isa})
    target_compile_options(${objects} PRIVATE ${NPU_OPS_FLAGS_${isa}} -fno-math-errno
                           -fno-trapping-math -Wno-psabi)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
    target_compile_definitions(${target} PRIVATE NPU_OPS_HAS_${isa})
  endforeach()
endfunction()

function(_npu_ops_kernel_settings target)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_include_directories(${target} PRIVATE ${NPU_OPS_ROOT}/include ${PROJECT_SOURCE_DIR}/csrc)
  # Only explicit multiply-adds are fused, so that every instruction set gives the same bits.
  target_compile_options(${target} PRIVATE -Wall -Wextra -ffp-contract=off)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Installs the library and the kernels' source into the Python package `package`.
function(npu_ops_add_op package)
  add_library(kernels MODULE csrc/bindings.cpp)
  _npu_ops_kernel_settings(kernels)
  target_include_directories(kernels PRIVATE ${NPU_OPS_ROOT}/include/npu_ops/checked)
  # The checker's reports name csrc/kernel.h, wherever it was built.
  target_compile_options(kernels PRIVATE -fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/=
                         -fmacro-prefix-map=${NPU_OPS_ROOT}/include/=)
  npu_ops_add_isa_sources(kernels loops csrc/bindings.cpp)
  install(TARGETS kernels DESTINATION ${package})
  # A card compiles kernel.h, with whichever of the op's other files it includes.
  install(DIRECTORY csrc/ DESTINATION ${package} PATTERN bindings.cpp EXCLUDE)
endfunction()

# Builds csrc/<name>_<digest>.h, a kernel that `fuse` generated, into the Python package `package`.
# It gets one library for a card and the checker, and one for each instruction set and each result
# type that follows. npu_ops/_fuse/codegen/kernel_cache.py finds them by their file names.
function(npu_ops_add_fused_kernel package name digest)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${digest}.cpp)
  file(CONFIGURE OUTPUT ${unit} @ONLY CONTENT [[
#include "npu_ops/bindings.h"
#include "@name@_@digest@.h"
NPU_OPS_EXPORT(NPU_OPS_KERNEL("@name@", npu_ops::fused::Kernel))
]])
  _npu_ops_add_fused_library(${digest}_card ${unit} -O0 -DNPU_OPS_ONLY_STAGE)
  set(libraries ${digest}_card)
  foreach(isa IN LISTS NPU_OPS_ISAS)
    set(options -O2 -fno-math-errno -fno-trapping-math ${NPU_OPS_FLAGS_${isa}}
                -DNPU_OPS_HOST_ISA=${isa} -DNPU_OPS_IS_${isa})
    # Parsing the intrinsics would be up to half of each library's build.
    if(NOT TARGET headers_${isa})
      file(CONFIGURE OUTPUT empty.cpp CONTENT "")
      _npu_ops_add_fused_library(headers_${isa} ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp ${options})
      target_precompile_headers(headers_${isa} PRIVATE <npu_ops/formula.h>)
    endif()
    foreach(type IN LISTS ARGN)
      string(TOUPPER ${type} TYPE)
      set(library ${digest}_${isa}_${type})
      _npu_ops_add_fused_library(${library} ${unit} ${options} -DNPU_OPS_ONLY_TYPE=NPU_OPS_${TYPE})
      target_precompile_headers(${library} REUSE_FROM headers_${isa})
      list(APPEND libraries ${library})
    endforeach()
  endforeach()
  install(TARGETS ${libraries} DESTINATION ${package}/kernels)
endfunction()

function(_npu_ops_add_fused_library target unit)
  add_library(${target} MODULE ${unit})
  _npu_ops_kernel_settings(${target})
  set_target_properties(${target} PROPERTIES PREFIX "" DEFINE_SYMBOL "")
  target_include_directories(${target} PRIVATE ${NPU_OPS_ROOT}/include/npu_ops/checked)
  target_compile_options(${target} PRIVATE ${ARGN} -w
                         -fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/=
                         -fmacro-prefix-map=${NPU_OPS_ROOT}/include/=)
endfunction()
