// Counting, error reporting and error injection.
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Record {
  int calls = 0, failures_left = 0, delay_ms = 0;
};

std::mutex state_mutex, records_mutex;
// State is leaked throughout, because torch_npu still calls while the process exits.
auto& records = *new std::map<std::string, Record>;
thread_local char last_error[4096];

}  // namespace

void Require(bool condition, const std::string& message, aclError code) {
  if (!condition) throw Failure{code, message};
}

const char* Setting(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(("NPU_OPS_CANN_" + name).c_str());
  return value ? value : otherwise;
}

bool Injected(const std::string& name) {
  const std::lock_guard lock(records_mutex);
  int& left = records[name].failures_left;
  return left > 0 && left--;
}

aclError Call(const std::string& name, const std::function<void()>& body) {
  std::unique_lock counting(records_mutex);
  ++records[name].calls;
  const std::chrono::milliseconds delay(records[name].delay_ms);
  counting.unlock();
  std::this_thread::sleep_for(delay);
  try {
    Require(!Injected(name), "injected error",
            name == "aclrtMalloc" ? ACL_ERROR_RT_MEMORY_ALLOCATION : ACL_ERROR_RT_INTERNAL_ERROR);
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
  const std::lock_guard lock(records_mutex);
  return records[name].calls;
}

void stand_in_fail(const char* name, int times) {
  const std::lock_guard lock(records_mutex);
  records[name].failures_left = times;
}

void stand_in_delay(const char* name, int milliseconds) {
  const std::lock_guard lock(records_mutex);
  records[name].delay_ms = milliseconds;
}

}  // extern "C"
}  // namespace stand_in
