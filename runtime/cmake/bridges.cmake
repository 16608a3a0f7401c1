# Builds the Python extensions that link torch, once for each torch, and installs their source for
# npu_ops/_bridge_build.py. torch's own CMake package is not used, because in a CUDA build of torch
# it demands the CUDA toolkit.
find_package(Python REQUIRED COMPONENTS Interpreter)

set(NPU_OPS_TORCH "" CACHE STRING "Folders of torch packages, or OFF. By default, the environment's")

# A build for another Python or architecture gives both of these.
if(NOT NPU_OPS_SOABI)
  set(NPU_OPS_SOABI ${Python_SOABI})
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
    OUTPUT_VARIABLE NPU_OPS_PYTHON_HEADERS COMMAND_ERROR_IS_FATAL ANY)
endif()

set(flags ${PROJECT_SOURCE_DIR}/src/npu_ops/bridge_flags.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${flags})
foreach(step compile link)
  file(STRINGS ${flags} lines REGEX "^${step}:")
  string(REGEX MATCHALL "-[^ ;]+" NPU_OPS_BRIDGE_${step} "${lines}")
endforeach()

# Only collects sources. npu_ops_build_bridges() builds from it.
function(npu_ops_add_extension name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  set_property(GLOBAL APPEND PROPERTY NPU_OPS_EXTENSIONS ${name})
endfunction()

# pip hides the environment that it installs into through PYTHONPATH, which -E ignores.
function(_npu_ops_installed_torch result)
  set(code "import importlib.util as u; print(u.find_spec('torch').origin, end='')")
  foreach(option -B -E)
    execute_process(COMMAND ${Python_EXECUTABLE} ${option} -c "${code}" OUTPUT_VARIABLE origin
                    ERROR_QUIET)
    if(EXISTS "${origin}")
      cmake_path(GET origin PARENT_PATH folder)
      set(${result} ${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# One file that includes all of the extension's, since most compile time goes to torch's headers.
function(_npu_ops_write_unit name)
  get_target_property(sources ${name} SOURCES)
  get_target_property(folder ${name} SOURCE_DIR)
  set(text "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/csrc)
    string(APPEND text "#include \"${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@text@" @ONLY)
  install(FILES ${CMAKE_BINARY_DIR}/${name}.cpp DESTINATION npu_ops/bridge_source)
endfunction()

function(_npu_ops_build_extension name torch release)
  set(target ${name}.torch${release})
  add_library(${target} MODULE ${CMAKE_BINARY_DIR}/${name}.cpp)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX .${NPU_OPS_SOABI}.so)
  target_compile_options(${target} PRIVATE ${NPU_OPS_BRIDGE_compile})
  target_include_directories(${target} PRIVATE include/npu_ops/checked)
  target_include_directories(${target} SYSTEM PRIVATE ${NPU_OPS_PYTHON_HEADERS} ${torch}/include
                             ${torch}/include/torch/csrc/api/include)
  target_link_directories(${target} PRIVATE ${torch}/lib)
  target_link_libraries(${target} PRIVATE npu_ops ${NPU_OPS_BRIDGE_link})
  install(TARGETS ${target} DESTINATION npu_ops)
endfunction()

function(npu_ops_build_bridges)
  get_property(extensions GLOBAL PROPERTY NPU_OPS_EXTENSIONS)
  foreach(name IN LISTS extensions)
    _npu_ops_write_unit(${name})
  endforeach()
  install(DIRECTORY csrc/ DESTINATION npu_ops/bridge_source FILES_MATCHING PATTERN *.h
          REGEX "/csrc/(bridge|embedded|python)/.*\\.cpp$")

  if(NPU_OPS_TORCH STREQUAL "")
    _npu_ops_installed_torch(torches)
  elseif(NPU_OPS_TORCH)
    set(torches ${NPU_OPS_TORCH})
  endif()
  foreach(torch IN LISTS torches)
    file(STRINGS ${torch}/version.py line REGEX "^__version__")
    string(REGEX MATCH "[0-9][^+'\"]*" release "${line}")
    # As in pyproject.toml. pip is about to replace any other.
    if(release VERSION_GREATER_EQUAL 2.7.1 AND release VERSION_LESS 2.15)
      foreach(name IN LISTS extensions)
        _npu_ops_build_extension(${name} ${torch} ${release})
      endforeach()
    endif()
  endforeach()
endfunction()
