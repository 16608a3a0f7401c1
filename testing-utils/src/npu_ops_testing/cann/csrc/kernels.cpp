// Loading compiled kernels, and running them under the checker with the launch's own bytes.
// Without ACL's headers, since those of an older torch_npu lack these functions.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "npu_ops/simulator.h"
#include "stand_in.h"

namespace stand_in {
namespace {

constexpr int kMagicOption = 2;
constexpr uint32_t kVectorCoreMagic = 0x41415246;

struct LoadOptions {
  const struct Option {
    int type;
    uint32_t value[4];
  }* options;
  size_t count;
};

struct Binary {
  void* library;
  // Whether a run-time compiled kernel has metadata is not documented. Without any, the magic
  // alone chooses the kind of core.
  bool on_vector_cores;
  int device = CurrentDevice();
};

struct Function {
  const Binary& binary;
  std::string name;
  NpuOpsSimulate simulate;

  void Run(uint32_t blocks, const std::string& arguments) const {
    constexpr aclError kFault = ACL_ERROR_RT_VECTOR_CORE_EXCEPTION;
    Require(binary.on_vector_cores, "the load magic sent vector code to a cube core", kFault);
    Require(!Injected("kernel_faults"), "injected fault", kFault);
    if (Injected("kernel_does_nothing")) return;
    std::vector<NpuOpsAllocation> reachable;
    for (const auto& block : AllocationsOn(binary.device)) {
      reachable.push_back({block.address, block.size});
    }
    NpuOpsRun launch{};
    launch.kernel = name.c_str();
    launch.chip = aclrtGetSocName();
    launch.arguments = arguments.data();
    launch.argument_bytes = arguments.size();
    launch.blocks = blocks;
    launch.allocations = reachable.data();
    launch.allocation_count = reachable.size();
    launch.host_offset = kBackingOffset;
    if (const char* fault = simulate(&launch)) throw Failure{kFault, fault};
  }
};

// CANN 9.0.0 can run an unloaded binary's code in place of the next one at its address.
auto& stale_code = *new std::map<int, void*>;

void* OpenLibrary(const void* data, size_t size) {
  // The file stays open, or the next one would get its name and so this library.
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  Require(write(file, data, size) == static_cast<ssize_t>(size), "cannot hold the binary");
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) throw Failure{ACL_ERROR_INVALID_PARAM, dlerror()};
  return library;
}

}  // namespace

extern "C" {

aclError aclrtBinaryLoadFromData(const void* data, size_t size, const LoadOptions* given,
                                 Binary** binary) {
  return Call(__func__, [&] {
    Require(given && given->count == 1 && given->options->type == kMagicOption,
            "a binary without metadata needs a magic");
    const auto stale = stale_code.extract(CurrentDevice());
    *binary = new Binary{stale ? stale.mapped() : OpenLibrary(data, size),
                         given->options->value[0] == kVectorCoreMagic};
  });
}

aclError aclrtBinaryGetFunction(const Binary* binary, const char* name, Function** function) {
  return Call(__func__, [&] {
    void* simulate = dlsym(binary->library, (std::string("npu_ops_simulate_") + name).c_str());
    Require(simulate, std::string("the binary has no entry ") + name);
    *function = new Function{*binary, name, reinterpret_cast<NpuOpsSimulate>(simulate)};
  });
}

aclError aclrtBinaryUnLoad(Binary* binary) {
  return Call(__func__, [&] {
    if (Version() == std::string_view("9.0.0")) stale_code[binary->device] = binary->library;
    binary->device = -1;
  });
}

aclError aclrtLaunchKernelWithHostArgs(const Function* function, uint32_t blocks,
                                       aclrtStream stream, void* /*configuration*/, void* arguments,
                                       size_t size, void*, size_t placeholders) {
  return Call(__func__, [&] {
    Require(function->binary.device == CurrentDevice(), "the binary is not loaded on this device");
    Require(blocks >= 1 && blocks <= CoreLimit(stream),
            "blocks must be from 1 to the core limit of the stream and the device");
    Require(placeholders == 0, "placeholders are not modelled");
    Count(function->name);
    if (size > 256) Count("arguments_over_256_bytes");
    if (size > 1024) Count("arguments_over_1024_bytes");
    Enqueue(stream, [function, blocks, bytes = std::string(static_cast<char*>(arguments), size)] {
      function->Run(blocks, bytes);
    });
  });
}

}  // extern "C"
}  // namespace stand_in
