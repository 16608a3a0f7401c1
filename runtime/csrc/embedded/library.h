#pragma once

#include <torch/library.h>

namespace npu_ops::embedded {

// For kernels that stay registered until the process ends.
inline torch::Library& NewLibrary(const char* name_space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

}  // namespace npu_ops::embedded
