#include "planner/profile.h"

#include <algorithm>
#include <span>
#include <stdexcept>

namespace npu_ops::planner {
namespace {

enum Kind { kInput, kOutput, kTemporary, kMask, kKinds };
constexpr int kMostOfAKind = NPU_OPS_MAX_INPUTS;

// Each tensor gets a range of its own, so that an address tells which tensor it is.
constexpr int64_t kRangeBytes = 1 << 20;

struct Recorder {
  Profile profile;
  bool saw_empty = false;

  static int64_t Issue(void* self, const NpuOpsInstruction* instruction) {
    Recorder& recorder = *static_cast<Recorder*>(self);
    Profile& profile = recorder.profile;
    for (const NpuOpsLocal& tensor : std::span(instruction->tensors, instruction->tensor_count)) {
      const int range = tensor.address / kRangeBytes - 1, held = range % kMostOfAKind + 1;
      recorder.saw_empty |= range < 0;
      if (range / kMostOfAKind == kTemporary)
        profile.temporaries = std::max(profile.temporaries, held);
      if (range / kMostOfAKind == kMask) profile.masks = std::max(profile.masks, held);
    }
    return 0;
  }
};

}  // namespace

Profile ProfileOf(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  NpuOpsLocal tensors[kKinds][kMostOfAKind];
  for (int range = 0; range < kKinds * kMostOfAKind; ++range) {
    tensors[range / kMostOfAKind][range % kMostOfAKind] = {(range + 1) * kRangeBytes, kRangeBytes,
                                                           NPU_OPS_FLOAT32};
  }
  float attributes[NPU_OPS_MAX_ATTRIBUTES] = {};
  std::ranges::copy(launch.attributes, attributes);
  Recorder recorder;
  const NpuOpsStage stage{sizeof stage,
                          64,
                          {&recorder, Recorder::Issue},
                          launch.wanted(),
                          launch.result_type,
                          tensors[kInput],
                          tensors[kOutput],
                          tensors[kTemporary],
                          tensors[kMask],
                          attributes,
                          kernel.inputs,
                          kernel.outputs,
                          NPU_OPS_MAX_SCRATCH,
                          NPU_OPS_MAX_MASKS,
                          kernel.attributes};
  kernel.issue_instructions(&stage);
  const Profile& profile = recorder.profile;
  if (recorder.saw_empty &&
      (profile.temporaries == NPU_OPS_MAX_SCRATCH || profile.masks == NPU_OPS_MAX_MASKS)) {
    throw std::length_error("npu_ops: kernel " + std::string(kernel.name) + " holds more than " +
                            std::to_string(NPU_OPS_MAX_SCRATCH) + " temporaries or " +
                            std::to_string(NPU_OPS_MAX_MASKS) + " masks at once");
  }
  return profile;
}

}  // namespace npu_ops::planner
