// Counting calls, reporting errors, and the settings.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "stand_in.h"

namespace stand_in {
namespace {

std::mutex state_mutex, counts_mutex;
// State is leaked throughout, because torch_npu still calls while the process exits.
auto& counts = *new std::map<std::string, int>;
thread_local char last_error[4096];

}  // namespace

void Require(bool condition, std::string_view message, aclError code) {
  if (!condition) throw Failure{code, std::string(message)};
}

const char* Setting(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(("NPU_OPS_CANN_" + name).c_str());
  return value ? value : otherwise;
}

const char* Version() { return Setting("VERSION", "9.0.0"); }

bool OlderThan(int major, int minor) {
  std::pair<int, int> played;
  std::sscanf(Version(), "%d.%d", &played.first, &played.second);
  return played < std::pair(major, minor);
}

void Count(const std::string& name) {
  const std::lock_guard lock(counts_mutex);
  ++counts[name];
}

aclError Call(const std::string& name, const std::function<void()>& body) {
  Count(name);
  try {
    const aclError injected = Injected(name);
    Require(injected == 0, "injected error", injected);
    const std::lock_guard lock(state_mutex);
    body();
    return ACL_SUCCESS;
  } catch (const Failure& failure) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", name.c_str(), failure.message.c_str());
    return failure.code;
  }
}

extern "C" {

const char* aclGetRecentErrMsg() { return last_error; }

int stand_in_calls(const char* name) {
  const std::lock_guard lock(counts_mutex);
  return counts[name];
}

}  // extern "C"
}  // namespace stand_in
