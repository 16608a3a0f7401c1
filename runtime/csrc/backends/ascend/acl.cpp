#include "backends/ascend/acl.h"

#include <dlfcn.h>

#include <string>

namespace npu_ops::acl {
namespace {

void* Find(const char* library_name, const char* function_name) {
  void* library = dlopen(library_name, RTLD_NOW);
  void* function = library ? dlsym(library, function_name) : nullptr;
  if (function == nullptr) throw Error(dlerror());
  return function;
}

}  // namespace

#define NPU_OPS_FIND(result, name, ...) \
  reinterpret_cast<result (*)(__VA_ARGS__)>(Find(kLibrary, #name)),

const Runtime& runtime() {
  constexpr char kLibrary[] = "libascendcl.so";
  static const Runtime functions{NPU_OPS_ACL_RUNTIME(NPU_OPS_FIND)};
  return functions;
}

const Compiler& compiler() {
  constexpr char kLibrary[] = "libacl_rtc.so";
  static const Compiler functions{NPU_OPS_ACL_COMPILER(NPU_OPS_FIND)};
  return functions;
}

// Host and device memory; any resource; events, streams, notifies, models and queues; a limit.
bool Error::is_shortage() const {
  return status == 200000 || status == 207001 || status == 207018 || status == 207005 ||
         (status >= 207007 && status <= 207012) || status == 207014 || status == 300000;
}

void Check(Status status, const char* function) {
  if (status == 0) return;
  std::string message = std::string(function) + " failed with error " + std::to_string(status);
  const char* detail = runtime().aclGetRecentErrMsg();
  if (detail != nullptr && *detail != '\0') message += std::string(" (") + detail + ")";
  throw Error(message, status);
}

}  // namespace npu_ops::acl
