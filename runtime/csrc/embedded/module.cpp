// npu_ops._device. Loading it changes nothing; install() registers the device.
#include <ATen/core/Generator.h>
#include <c10/util/ScopeExit.h>
#include <pybind11/stl.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/utils/pybind.h>

#include "embedded/block_cache.h"
#include "embedded/device.h"
#include "embedded/fallback.h"
#include "embedded/watch.h"
#include "embedded/work.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

void Install(int devices) {
  device_count = devices;
  RegisterAllocators();
  RegisterHooks();
  RegisterTensorKernels();
  RegisterFallback();
  compat::AddMissingAutogradFallback();
  RegisterShortcuts();
  RegisterAutocast();
  RegisterCollectives();
}

// The engine starts one thread for each device that it counts at its first use.
void StartAutogradWithoutWorker() {
  HideDevice(true);
  const auto show = c10::make_scope_exit([] { HideDevice(false); });
  torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

pybind11::object WrapDefaultGenerator(int index) {
  return pybind11::reinterpret_steal<pybind11::object>(THPGenerator_Wrap(DefaultGenerator(index)));
}

// torch.accelerator has these only from torch 2.9.
pybind11::dict MemoryStatistics(int index) {
  const Usage usage = BlockCache::Get(Resolve(index)).usage();
  const auto row = [](const Stat& counter) {
    return pybind11::make_tuple(counter.current, counter.peak, counter.allocated, counter.freed);
  };
  using pybind11::arg;
  return pybind11::dict(arg("allocation") = row(usage.allocations),
                        arg("allocated_bytes") = row(usage.allocated_bytes),
                        arg("segment") = row(usage.segments),
                        arg("reserved_bytes") = row(usage.reserved_bytes),
                        arg("retries") = usage.retries, arg("failures") = usage.failures);
}

}  // namespace
}  // namespace npu_ops::embedded

PYBIND11_MODULE(_device, module) {
  using namespace npu_ops::embedded;
  module.attr("MAX_DEVICES") = kMaxDevices;
  module.def("install", Install);
  module.def("was_used", WasUsed);
  module.def("device_count", [] { return device_count; });
  module.def("show_devices", [](int count) { device_count = count; });
  module.def("watch", Watch);
  module.def("watch_next_use", WatchNextUse);
  module.def("watch_limits", WatchLimits);
  module.def("watch_work", WatchWork);
  module.def("watch_nodes", WatchNodes);
  module.def("is_within_attention", IsWithinAttention);
  module.def("bytes_in_use", [] {
    int64_t most = 0;  // on the fullest device
    for (int index = 0; index < device_count; ++index) {
      most = std::max(most, BlockCache::Get(index).usage().allocated_bytes.current);
    }
    return most;
  });
  module.def("check_index", Resolve);
  module.def("set_device", [](int index) { current_index = Resolve(index); });
  module.def("memory_info", [](int index) { return MemoryInfo(index); });
  module.def("memory_statistics", MemoryStatistics);
  module.def("empty_cache", BlockCache::ReleaseAll);
  module.def("reset_peaks", [](int index) { BlockCache::Get(Resolve(index)).ResetPeaks(); });
  module.def("reset_totals", [](int index) { BlockCache::Get(Resolve(index)).ResetTotals(); });
  module.def("set_memory_quota",
             [](int index, size_t bytes) { BlockCache::Get(Resolve(index)).SetQuota(bytes); });
  module.def("note_fallback", [](const std::string& name, const std::string& overload) {
    NoteFallback({name, overload});
  });
  module.def("adopted_by", AdoptedBy);
  module.def("move_into", MoveInto);
  module.def("set_shortcut_limit", SetShortcutLimit);
  module.def("park_daemon_threads_at_exit", ParkDaemonThreadsAtExit);
  module.def("start_autograd_without_worker", StartAutogradWithoutWorker);
  module.def("stop_thread_pool", StopThreadPool);
  module.def("default_generator", WrapDefaultGenerator);
}
