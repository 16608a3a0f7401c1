#include "backends/ascend/known_answer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <span>
#include <sstream>
#include <utility>

#include "backends/ascend/narrow_float.h"
#include "backends/host/run.h"

namespace npu_ops::ascend {
namespace {

using Bytes = std::vector<std::byte>;

// Few cores, so that each has several tiles in flight.
constexpr int kCores = 2;
constexpr int kTimeoutMs = 30'000;
// Output buffers are this much longer than their elements, and must stay untouched there.
constexpr size_t kMargin = 64;

// That of the last input. With kManyAxes, all after the first have `rows` elements, and it is
// broadcast along every second one, so that none merge.
enum class Layout { kDense, kRow, kColumn, kStrided, kScalar, kManyAxes };
constexpr int kManyAxesRank = 8;

struct Case {
  const char* name;
  NpuOpsDType result_type, input_dtype;
  Layout layout;
  int64_t columns, rows;
  bool extreme = false;

  int rank() const { return layout == Layout::kManyAxes ? kManyAxesRank : 2; }
};

constexpr Case kElementwiseCases[] = {
    {"dense float32", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 50'021, 1},
    {"dense float16", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kDense, 1'201, 1},
    {"dense bfloat16", NPU_OPS_BFLOAT16, NPU_OPS_BFLOAT16, Layout::kDense, 1'201, 1},
    {"extreme values", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 701, 1, true},
    {"many axes", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kManyAxes, 5, 2},
    {"a broadcast row", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kRow, 3, 171},
    {"a broadcast column", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kColumn, 75, 19},
    {"a strided input", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kStrided, 301, 1},
    {"a scalar", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kScalar, 301, 1},
    {"uint8 inputs", NPU_OPS_FLOAT32, NPU_OPS_UINT8, Layout::kDense, 301, 1},
    {"int32 inputs", NPU_OPS_FLOAT32, NPU_OPS_INT32, Layout::kDense, 301, 1},
    {"int64 inputs", NPU_OPS_FLOAT32, NPU_OPS_INT64, Layout::kDense, 301, 1},
};

constexpr Case kFillCases[] = {
    {"float32", NPU_OPS_FLOAT32, {}, Layout::kDense, 50'021, 1},
    {"bool", NPU_OPS_BOOL, {}, Layout::kDense, 301, 1},
    {"int64", NPU_OPS_INT64, {}, Layout::kDense, 301, 1},
};

// Calls `visit` with the buffer as an array of its dtype.
template <typename Visit>
auto AsArray(Bytes& bytes, NpuOpsDType dtype, Visit visit) {
  void* data = bytes.data();
  if (dtype == NPU_OPS_FLOAT32) return visit(static_cast<float*>(data));
  if (dtype == NPU_OPS_FLOAT16) return visit(static_cast<Float16*>(data));
  if (dtype == NPU_OPS_BFLOAT16) return visit(static_cast<Bfloat16*>(data));
  if (dtype == NPU_OPS_INT32) return visit(static_cast<int32_t*>(data));
  if (dtype == NPU_OPS_INT64) return visit(static_cast<int64_t*>(data));
  return visit(static_cast<uint8_t*>(data));
}

// Ordinary values. Dense floats start with every combination of the special or extreme ones.
Bytes Sample(const Case& test, int input, size_t count) {
  constexpr float kSpecial[] = {1.5f, 0.0f, -2.0f, INFINITY, NAN};
  constexpr size_t kKinds = std::size(kSpecial);
  // No product or quotient of these is near the end of float32's range.
  constexpr float kExtreme[kKinds] = {1.5f, 0x1.8p70f, -0x1.4p70f, 0x1.cp-70f, -0x1.2p-70f};
  const float* const leading = test.extreme ? kExtreme : kSpecial;
  const bool has_special = test.layout == Layout::kDense && test.input_dtype == test.result_type;
  const size_t special = has_special ? std::pow(kKinds, 4) : 0;
  const size_t period = std::pow(kKinds, input % 4);
  std::minstd_rand random(input + 1);
  Bytes bytes(count * ElementSize(test.input_dtype));
  AsArray(bytes, test.input_dtype, [&]<typename T>(T* values) {
    for (size_t i = 0; i < count; ++i) {
      values[i] = T(i < special ? leading[i / period % kKinds] : 1 + random() % 4096 / 1024.0f);
    }
  });
  return bytes;
}

// Makes `operand` a tensor, and returns how many elements it spans.
size_t Lay(Operand& operand, NpuOpsDType dtype, Layout layout, const Case& test) {
  operand.kind = Operand::Kind::kTensor;
  operand.dtype = dtype;
  const int64_t step = layout == Layout::kColumn ? 0 : layout == Layout::kStrided ? 2 : 1;
  operand.strides[0] = step;
  int64_t span = (test.columns - 1) * step + 1, next = std::max<int64_t>(step * test.columns, 1);
  for (int axis = 1; axis < test.rank(); ++axis) {
    const bool broadcast = layout == Layout::kRow || (layout == Layout::kManyAxes && axis % 2);
    operand.strides[axis] = broadcast ? 0 : std::exchange(next, next * test.rows);
    span += (test.rows - 1) * operand.strides[axis];
  }
  return span;
}

// A launch on host memory.
struct Trial {
  Launch launch;
  Bytes inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];

  Trial(const Kernel& kernel, const Case& test) : launch(kernel) {
    std::ranges::fill(launch.attributes, 1);
    launch.result_type = test.result_type;
    launch.rank = test.rank();
    launch.sizes[0] = test.columns;
    std::fill(launch.sizes + 1, launch.sizes + launch.rank, test.rows);
    uint32_t read = 0;
    for (int i = 0; i < kernel.outputs; ++i) {
      // The second output of a backward kernel is the gradient of the broadcast input.
      const bool summed = i > 0 && (test.layout == Layout::kRow || test.layout == Layout::kColumn);
      const size_t count =
          Lay(launch.outputs[i], test.result_type, summed ? test.layout : Layout::kDense, test);
      outputs[i].assign(count * ElementSize(test.result_type) + kMargin, std::byte{0x5a});
      launch.outputs[i].data = outputs[i].data();
      read |= kernel.reads[i];
    }
    for (int i = 0; i < kernel.inputs; ++i) {
      if ((read >> i & 1) == 0) continue;
      Operand& operand = launch.inputs[i];
      const Layout layout = i + 1 == kernel.inputs ? test.layout : Layout::kDense;
      if (layout == Layout::kScalar && i > 0) {
        operand = {Operand::Kind::kScalar, NPU_OPS_FLOAT32, nullptr, 2.75, {}};
      } else {
        inputs[i] = Sample(test, i, Lay(operand, test.input_dtype, layout, test));
        operand.data = inputs[i].data();
      }
    }
    Simplify(launch);
  }
};

// Far wider than any rounding, which is unstated for A2, and far narrower than a fault.
bool Close(double got, double want, NpuOpsDType result_type) {
  if (!std::isfinite(want)) return std::isnan(want) ? std::isnan(got) : got == want;
  const double tolerance = result_type == NPU_OPS_FLOAT32 ? 1e-4 : 1e-2;
  return std::abs(got - want) <= tolerance * (1 + std::abs(want));
}

std::optional<std::string> Compare(Bytes& got, Bytes& want, NpuOpsDType result_type) {
  const size_t size = got.size() - kMargin;
  if (std::memcmp(&got[size], &want[size], kMargin) != 0) return "it wrote past the end";
  for (size_t i = 0; i < size / ElementSize(result_type); ++i) {
    const auto element = [i](const auto* values) { return static_cast<double>(values[i]); };
    const double actual = AsArray(got, result_type, element),
                 expected = AsArray(want, result_type, element);
    if (!Close(actual, expected, result_type)) {
      std::ostringstream text;
      text << "element " << i << " is " << actual << " and should be " << expected;
      return text.str();
    }
  }
  return std::nullopt;
}

std::optional<std::string> FindWrongAnswer(const Kernel& kernel, const LoadedKernel& loaded,
                                           int device, const planner::AllocateWorkspace& allocate) {
  void* stream;
  NPU_OPS_ACL(runtime, aclrtCreateStream, &stream);
  const std::unique_ptr<void, acl::Status (*)(void*)> owner(stream,
                                                            acl::runtime().aclrtDestroyStreamForce);
  planner::Chip chip = LimitedChip(device, stream);
  chip.cores = std::min(chip.cores, kCores);
  const auto upload = [&](Operand& operand, const Bytes& bytes) {
    if (!operand.is_tensor()) return;
    operand.data = allocate(bytes.size());
    NPU_OPS_ACL(runtime, aclrtMemcpy, operand.data, bytes.size(), bytes.data(), bytes.size(),
                acl::kHostToDevice);
  };

  using Cases = std::span<const Case>;
  const bool fills = kernel.fills;
  for (const Case& test : fills ? Cases(kFillCases) : Cases(kElementwiseCases)) {
    if (!planner::Supports(chip, kernel, test.input_dtype)) continue;
    if (!host::FindLoop(kernel, test.result_type) && !fills)
      return "it has no host loop to compare with";
    Trial trial(kernel, test);
    Launch launch = trial.launch;
    for (int i = 0; i < kernel.inputs; ++i) upload(launch.inputs[i], trial.inputs[i]);
    for (int i = 0; i < kernel.outputs; ++i) upload(launch.outputs[i], trial.outputs[i]);
    for (const planner::Step& step : planner::Plan(launch, chip, allocate)) {
      acl::Check(loaded.Launcher(step, stream)(), "aclrtLaunchKernelWithHostArgs");
    }
    NPU_OPS_ACL(runtime, aclrtSynchronizeStreamWithTimeout, stream, kTimeoutMs);

    host::Run(trial.launch);
    for (int i = 0; i < kernel.outputs; ++i) {
      Bytes got(trial.outputs[i].size());
      NPU_OPS_ACL(runtime, aclrtMemcpy, got.data(), got.size(), launch.outputs[i].data, got.size(),
                  acl::kDeviceToHost);
      if (const auto difference = Compare(got, trial.outputs[i], test.result_type)) {
        return std::string("with ") + test.name + ", in output " + std::to_string(i) + ", " +
               *difference;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Checked LoadAndCheck(const Kernel& kernel, std::string binary, int device,
                     const planner::AllocateWorkspace& allocate) {
  const std::string failed = "failed its known-answer check: ";
  std::optional<LoadedKernel> loaded;
  try {
    loaded.emplace(kernel, std::move(binary));
    if (const auto wrong = FindWrongAnswer(kernel, *loaded, device, allocate))
      return {{}, failed + *wrong};
    return {loaded};
  } catch (const acl::Error& error) {
    return {{}, (loaded ? failed : "did not load: ") + error.what(), loaded.has_value()};
  }
}

}  // namespace npu_ops::ascend
