// Loading compiled kernels, and running them under the checker with the launch's own bytes.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "npu_ops/checked/run.h"
#include "stand_in.h"

namespace stand_in {
namespace {

// Both the binary and its one function.
struct Binary {
  void* library;
  int device = CurrentDevice();
  std::string entry = {};

  void Run(uint32_t blocks, const std::string& arguments) const {
    Require(!Injected("kernel_faults"), "injected fault", ACL_ERROR_RT_VECTOR_CORE_EXCEPTION);
    if (Injected("kernel_does_nothing")) return;
    std::vector<NpuOpsAllocation> reachable;
    for (const auto& block : AllocationsOn(device))
      reachable.push_back({block.address, block.size});
    const NpuOpsRun launch{entry.c_str(),    arguments.data(), arguments.size(), blocks,
                           reachable.data(), reachable.size(), kBackingOffset};
    const auto run =
        reinterpret_cast<const char* (*)(const NpuOpsRun*)>(dlsym(library, "npu_ops_simulate_npu_ops_entry"));
    if (const char* fault = run(&launch)) throw Failure{ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, fault};
  }
};

}  // namespace

extern "C" {

aclError aclrtBinaryLoadFromData(const void* data, size_t size,
                                 const aclrtBinaryLoadOptions* options, aclrtBinHandle* handle) {
  return Call(__func__, [&] {
    Require(options && options->numOpt == 1 &&
                options->options->type == ACL_RT_BINARY_LOAD_OPT_MAGIC &&
                options->options->value.magic == ACL_RT_BINARY_MAGIC_ELF_AICORE,
            "a run-time compiled binary needs the magic ACL_RT_BINARY_MAGIC_ELF_AICORE");
    // The file stays open, or the next one would get its name and so this library.
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    Require(write(file, data, size) == static_cast<ssize_t>(size), "cannot hold the binary");
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) throw Failure{ACL_ERROR_INVALID_PARAM, dlerror()};
    *handle = new Binary{library};
  });
}

aclError aclrtBinaryGetFunction(const aclrtBinHandle handle, const char* name,
                                aclrtFuncHandle* function) {
  return Call(__func__, [&] {
    auto* binary = static_cast<Binary*>(handle);
    Require(dlsym(binary->library, name), std::string("the binary has no entry ") + name);
    binary->entry = name;
    *function = binary;
  });
}

aclError aclrtBinaryUnLoad(aclrtBinHandle handle) {
  return Call(__func__, [&] { static_cast<Binary*>(handle)->device = -1; });
}

aclError aclrtLaunchKernelWithHostArgs(aclrtFuncHandle function, uint32_t blocks,
                                       aclrtStream stream, aclrtLaunchKernelCfg*, void* arguments,
                                       size_t size, aclrtPlaceHolderInfo*, size_t placeholders) {
  return Call(__func__, [&] {
    const auto* binary = static_cast<Binary*>(function);
    Require(binary->device == CurrentDevice(), "the binary is not loaded on this device");
    Require(blocks >= 1 && blocks <= 65535, "blocks must be from 1 to 65535");
    Require(placeholders == 0, "placeholders are not modelled");
    Enqueue(stream, [binary, blocks, bytes = std::string(static_cast<char*>(arguments), size)] {
      binary->Run(blocks, bytes);
    });
  });
}

}  // extern "C"
}  // namespace stand_in
