cmake_minimum_required(VERSION 3.22)
project(npu_ops_xlog1py LANGUAGES CXX)
# From the runtime that Python finds, so build with `pip install --no-build-isolation`.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; s = u.find_spec('npu_ops'); print(*s.submodule_search_locations if s else (), sep=';', end='')"
  OUTPUT_VARIABLE runtime)
find_package(npu_ops REQUIRED CONFIG HINTS ${runtime} PATH_SUFFIXES cmake)
npu_ops_add_op(npu_ops_xlog1py)
