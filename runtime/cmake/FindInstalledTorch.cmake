# Defines the target installed_torch from the build environment's torch. torch's own CMake package
# is not used, because in a CUDA build of torch it demands the CUDA toolkit.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m, importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], m.version('torch'), sep=';', end='')"
  OUTPUT_VARIABLE torch_facts COMMAND_ERROR_IS_FATAL ANY)
list(GET torch_facts 0 torch_root)
list(GET torch_facts 1 torch_version)

add_library(installed_torch INTERFACE)
target_include_directories(installed_torch SYSTEM INTERFACE ${torch_root}/include
                           ${torch_root}/include/torch/csrc/api/include)
# No run path: `import torch` has loaded these by the time our extensions load.
target_link_directories(installed_torch INTERFACE ${torch_root}/lib)
target_link_libraries(installed_torch INTERFACE c10 torch_cpu torch_python)

# Read before any extension loads, so that another torch gives an error and not a crash.
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/built_for_torch.txt CONTENT "${torch_version}\n")
install(FILES ${CMAKE_BINARY_DIR}/built_for_torch.txt DESTINATION npu_ops)
