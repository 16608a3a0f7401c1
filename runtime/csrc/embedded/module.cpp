// npu_ops._device. Loading it changes nothing; install() registers the device.
#include <ATen/core/Generator.h>
#include <c10/util/ScopeExit.h>
#include <pybind11/pybind11.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/engine.h>

#include "embedded/device.h"

namespace npu_ops::embedded {
namespace {

void Install() {
  RegisterAllocators();
  RegisterHooks();
  RegisterTensorKernels();
  RegisterFallback();
  RegisterAutocast();
  RegisterCollectives();
  ParkDaemonThreadsAtExit();
}

// The engine starts one thread for each device that it counts at its first use.
void StartAutogradWithoutWorker() {
  HideDevice(true);
  const auto show = c10::make_scope_exit([] { HideDevice(false); });
  torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

pybind11::object WrapDefaultGenerator() {
  return pybind11::reinterpret_steal<pybind11::object>(THPGenerator_Wrap(DefaultGenerator()));
}

}  // namespace
}  // namespace npu_ops::embedded

PYBIND11_MODULE(_device, module) {
  using namespace npu_ops::embedded;
  module.def("install", Install);
  module.def("start_autograd_without_worker", StartAutogradWithoutWorker);
  module.def("stop_thread_pool", StopThreadPool);
  module.def("default_generator", WrapDefaultGenerator);
}
