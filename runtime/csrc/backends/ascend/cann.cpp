#include "backends/ascend/cann.h"

#include <memory>

namespace npu_ops::ascend {

std::string Chip() {
  const char* name = acl::runtime().aclrtGetSocName();
  if (name == nullptr) throw acl::Error("aclrtGetSocName finds no chip");
  return name;
}

const planner::Chip& Target() {
  static const planner::Chip* const chip = planner::FindChip(Chip());
  return *chip;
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

LoadedKernel::LoadedKernel(std::string binary, int device) : binary_(std::move(binary)) {
  NPU_OPS_ACL(runtime, aclrtGetDeviceInfo, device, acl::kVectorCores, &cores_);
  acl::LoadOption magic{acl::kMagicOption, {acl::kAiCoreMagic}};
  const acl::LoadOptions options{&magic, 1};
  NPU_OPS_ACL(runtime, aclrtBinaryLoadFromData, binary_.data(), binary_.size(), &options, &handle_);
  try {
    NPU_OPS_ACL(runtime, aclrtBinaryGetFunction, handle_, planner::kEntryName, &function_);
  } catch (const acl::Error&) {
    acl::runtime().aclrtBinaryUnLoad(handle_);
    throw;
  }
}

LoadedKernel::~LoadedKernel() { acl::runtime().aclrtBinaryUnLoad(handle_); }

// aclrtLaunchKernelWithArgsArray would do the packing, but CANN 9.0 lacks it.
void LoadedKernel::Enqueue(const std::vector<planner::Step>& steps, void* stream) const {
  constexpr size_t kAlignment = 8;
  std::vector<std::byte> packed;
  for (const auto& step : steps) {
    packed.clear();
    for (const auto& argument : step.arguments) {
      packed.insert(packed.end(), argument.begin(), argument.end());
      packed.resize((packed.size() + kAlignment - 1) / kAlignment * kAlignment);
    }
    NPU_OPS_ACL(runtime, aclrtLaunchKernelWithHostArgs, function_, step.blocks, stream, nullptr,
                packed.data(), packed.size(), nullptr, 0);
  }
}

RelaxedCapture::RelaxedCapture() {
  NPU_OPS_ACL(runtime, aclmdlRICaptureThreadExchangeMode, &mode_);
}

RelaxedCapture::~RelaxedCapture() { acl::runtime().aclmdlRICaptureThreadExchangeMode(&mode_); }

}  // namespace npu_ops::ascend
