#include "backends/ascend/cann.h"

#include <algorithm>
#include <atomic>
#include <memory>

namespace npu_ops::ascend {

std::string ChipName() {
  const char* name = acl::runtime().aclrtGetSocName();
  if (name == nullptr) throw acl::Error("aclrtGetSocName finds no chip");
  return name;
}

std::string PackageVersion(std::string package) {
  char version[acl::kVersionSize] = {};
  NPU_OPS_ACL(runtime, aclsysGetVersionStr, package.data(), version);
  return version;
}

bool IsCapturing(void* stream) {
  acl::CaptureStatus status;
  void* graph;
  NPU_OPS_ACL(runtime, aclmdlRICaptureGetInfo, stream, &status, &graph);
  return status != acl::kNotCapturing;
}

const planner::Chip* SupportedChip() {
  static std::atomic<const planner::Chip*> chip = nullptr;
  try {
    if (chip == nullptr) chip = planner::FindChip(ChipName());
  } catch (const acl::Error&) {
  }
  return chip;
}

int VectorCores(int device) {
  uint32_t cores;
  NPU_OPS_ACL(runtime, aclrtGetDeviceResLimit, device, acl::kVectorCores, &cores);
  return cores;
}

planner::Chip LimitedChip(int device, void* stream) {
  const planner::Chip* chip = SupportedChip();
  if (chip == nullptr) throw acl::Error("the chip is not supported");
  uint32_t of_stream;
  NPU_OPS_ACL(runtime, aclrtGetStreamResLimit, stream, acl::kVectorCores, &of_stream);
  const int cores = std::min<int>(VectorCores(device), of_stream);
  if (cores == 0) throw acl::Error("the stream or the device is limited to 0 vector cores");
  return chip->WithCores(cores);
}

Compilation Compile(const std::string& source, const std::string& file_name,
                    const std::vector<std::string>& options) {
  void* program = nullptr;
  NPU_OPS_ACL(compiler, aclrtcCreateProg, &program, source.c_str(), file_name.c_str(), 0, nullptr,
              nullptr);
  const std::unique_ptr<void*, acl::Status (*)(void**)> owner(&program,
                                                              acl::compiler().aclrtcDestroyProg);
  std::vector<const char*> texts;
  for (const auto& option : options) texts.push_back(option.c_str());
  const acl::Status status = acl::compiler().aclrtcCompileProg(program, texts.size(), texts.data());

  Compilation result;
  size_t size = 0;
  if (acl::compiler().aclrtcGetCompileLogSize(program, &size) == 0) {
    std::vector<char> log(size + 1);  // the size may leave out the final zero
    acl::compiler().aclrtcGetCompileLog(program, log.data());
    result.log = log.data();
  }
  if (status != 0) {
    result.log += "\naclrtcCompileProg failed with error " + std::to_string(status) + "\n";
    return result;
  }
  NPU_OPS_ACL(compiler, aclrtcGetBinDataSize, program, &size);
  NPU_OPS_ACL(compiler, aclrtcGetBinData, program, result.binary.emplace(size, '\0').data());
  return result;
}

LoadedKernel::LoadedKernel(const Kernel& kernel, std::string binary) {
  const auto* kept = new std::string(std::move(binary));  // CANN may read it while it is loaded
  acl::LoadOption magic{acl::kMagicOption, {acl::kVectorCoreMagic}};
  const acl::LoadOptions options{&magic, 1};
  void* handle;
  NPU_OPS_ACL(runtime, aclrtBinaryLoadFromData, kept->data(), kept->size(), &options, &handle);
  for (const planner::Entry i : planner::EntriesOf(kernel)) {
    NPU_OPS_ACL(runtime, aclrtBinaryGetFunction, handle, planner::EntryName(kernel, i).c_str(),
                &entries_[i]);
  }
}

// aclrtLaunchKernelWithArgsArray would do the packing, but CANN 9.0 lacks it.
std::function<acl::Status()> LoadedKernel::Launcher(const planner::Step& step, void* stream) const {
  return [function = entries_[step.entry], blocks = step.blocks, stream,
          packed = step.parameter]() mutable {
    return acl::runtime().aclrtLaunchKernelWithHostArgs(function, blocks, stream, nullptr,
                                                        packed.data(), packed.size(), nullptr, 0);
  };
}

RelaxedCapture::RelaxedCapture() {
  NPU_OPS_ACL(runtime, aclmdlRICaptureThreadExchangeMode, &mode_);
}

RelaxedCapture::~RelaxedCapture() { acl::runtime().aclmdlRICaptureThreadExchangeMode(&mode_); }

}  // namespace npu_ops::ascend
