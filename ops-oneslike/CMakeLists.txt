cmake_minimum_required(VERSION 3.22)
project(npu_ops_oneslike LANGUAGES CXX)

# An sdist carries the runtime's headers in runtime/; the repository has them next door.
find_package(npu_ops REQUIRED CONFIG PATHS runtime/cmake ../runtime/cmake NO_DEFAULT_PATH)
npu_ops_add_op(npu_ops_oneslike)
