// A binary's first run, in a process that has nothing to lose: a fault stops every stream of its
// context. npu_ops/_ascend/child.py calls these through ctypes, and exits without freeing anything.
#include <string_view>

#include "backends/ascend/known_answer.h"
#include "launch/library.h"

using namespace npu_ops;

extern "C" NPU_OPS_API bool npu_ops_open_card(int device) {
  try {
    NPU_OPS_ACL(runtime, aclInit, nullptr);
    NPU_OPS_ACL(runtime, aclrtSetDevice, device);
    NPU_OPS_ACL(runtime, aclrtSetDeviceSatMode, acl::kInfinityAndNan);  // as torch_npu does
    return true;
  } catch (const acl::Error&) {
    return false;
  }
}

// Returns what the kernel did wrong, or "" if it passed, or null if it could not be tried.
extern "C" NPU_OPS_API const char* npu_ops_first_run(int device, const char* library,
                                                     const char* name, const char* binary,
                                                     size_t size) {
  const auto allocate = [](size_t bytes) {
    void* block;
    // Whatever the status: the parent may hold all of the card's memory.
    if (acl::runtime().aclrtMalloc(&block, bytes, acl::kHugePagesFirst) != 0)
      throw std::bad_alloc();
    return block;
  };
  try {
    for (const Kernel* kernel : LoadKernels(library, "")) {
      if (std::string_view(kernel->name) != name) continue;
      static std::string fault;
      const ascend::Checked checked =
          ascend::LoadAndCheck(*kernel, {binary, size}, device, allocate);
      return checked.is_shortage ? nullptr : (fault = checked.fault).c_str();
    }
  } catch (const std::exception&) {
  }
  return nullptr;
}
