// Fork and exit. Both faults below are torch's own on the CPU, but device code does not expect
// them.
#include <Python.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "embedded/device.h"

namespace npu_ops::embedded {
namespace {

std::terminate_handler next_terminate_handler = nullptr;

bool PythonIsExiting() { return !Py_IsInitialized(); }

// Before 3.14, an exiting Python ends a daemon thread that asks for the GIL by unwinding it, and
// the unwinding aborts the process in torch's bindings. Leave such a thread asleep, as 3.14 does.
void ParkOrTerminate() {
  const bool main_thread = syscall(SYS_gettid) == getpid();
  if (PythonIsExiting() && !main_thread && !std::current_exception()) {
    for (;;) pause();
  }
  if (next_terminate_handler != nullptr) next_terminate_handler();
  std::abort();
}

}  // namespace

void ParkDaemonThreadsAtExit() { next_terminate_handler = std::set_terminate(ParkOrTerminate); }

void StopThreadPool() {
  constexpr int kPauseSoft = 1;
  // Looked up, so that we use whichever OpenMP torch has loaded.
  const auto pause = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  if (pause != nullptr) pause(kPauseSoft);
}

}  // namespace npu_ops::embedded
