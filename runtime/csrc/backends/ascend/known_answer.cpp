#include "backends/ascend/known_answer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <span>
#include <sstream>
#include <utility>

#include "backends/checked/casts.h"
#include "backends/checked/run.h"

namespace npu_ops::ascend {
namespace {

using Bytes = std::vector<uint8_t>;

// Few cores, so that each has several slabs in flight.
constexpr int kCores = 2;
constexpr int kTimeoutMs = 30'000;
// Output buffers are this much longer than their elements, and must stay untouched there.
constexpr size_t kMargin = 64;

// That of the last input. With kManyAxes, all after the first have `rows` elements, and it is
// broadcast along every second one, so that none merge.
// With kTransposed, every operand has its second axis innermost.
enum class Layout { kDense, kRow, kColumn, kStrided, kScalar, kManyAxes, kTransposed };
constexpr int kManyAxesRank = 8;

constexpr float kSpecial[] = {1.5f, 0.0f, -2.0f, INFINITY, NAN, 1.0f, 0.25f};
// These reach the careful paths of kernels, and of the guard on a 950.
constexpr float kExtreme[] = {1.5f, 0.0f, 3e38f, -0x1.4p70f, 0x1.cp-70f, -0x1.2p-70f, 0x1.8p-130f};

struct Case {
  const char* name;
  NpuOpsDType result_type, input_dtype;
  Layout layout;
  int64_t columns, rows;
  std::span<const float> leading = {};  // the inputs start with every combination of these

  int rank() const { return layout == Layout::kManyAxes ? kManyAxesRank : 2; }
};

constexpr Case kElementwiseCases[] = {
    {"dense float32", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 50'021, 1, kSpecial},
    {"dense float16", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kDense, 2'503, 1, kSpecial},
    {"dense bfloat16", NPU_OPS_BFLOAT16, NPU_OPS_BFLOAT16, Layout::kDense, 6'007, 1, kSpecial},
    {"extreme float32", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 2'401, 1, kExtreme},
    {"extreme bfloat16", NPU_OPS_BFLOAT16, NPU_OPS_BFLOAT16, Layout::kDense, 2'401, 1, kExtreme},
    {"zeros", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 301, 1, {kSpecial, 3}},
    {"many axes", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kManyAxes, 5, 2},
    {"a broadcast row", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kRow, 3, 171},
    {"a broadcast column", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kColumn, 75, 19},
    {"a strided input", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kStrided, 301, 1},
    {"a scalar", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kScalar, 301, 1},
    {"bool inputs", NPU_OPS_FLOAT32, NPU_OPS_BOOL, Layout::kDense, 301, 1},
    {"uint8 inputs", NPU_OPS_FLOAT32, NPU_OPS_UINT8, Layout::kDense, 301, 1},
    {"int32 inputs", NPU_OPS_FLOAT32, NPU_OPS_INT32, Layout::kDense, 301, 1},
    {"int64 inputs", NPU_OPS_FLOAT32, NPU_OPS_INT64, Layout::kDense, 301, 1},
};

// The first axis is the row. The long rows stay in UB, stream, and are shared among the cores.
constexpr Case kRowCases[] = {
    {"rows of float32", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 1'003, 37, kSpecial},
    {"rows of float16", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kRow, 75, 131},
    {"short rows", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kColumn, 5, 701, kSpecial},
    {"extreme rows", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 2, 1'201, kExtreme},
    {"long rows", NPU_OPS_BFLOAT16, NPU_OPS_BFLOAT16, Layout::kRow, 16'411, 4},
    {"longer rows", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 50'021, 2},
    {"one long row", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kDense, 30'011, 1},
    {"columns", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kTransposed, 301, 171},
    {"a strided input", NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, Layout::kStrided, 75, 19},
    {"a scalar", NPU_OPS_FLOAT16, NPU_OPS_FLOAT16, Layout::kScalar, 75, 19},
    {"bool inputs", NPU_OPS_FLOAT32, NPU_OPS_BOOL, Layout::kDense, 75, 19},
    {"int64 inputs", NPU_OPS_FLOAT32, NPU_OPS_INT64, Layout::kDense, 75, 19},
};

constexpr Case kFillCases[] = {
    {"float32", NPU_OPS_FLOAT32, {}, Layout::kDense, 50'021, 1},
    {"bool", NPU_OPS_BOOL, {}, Layout::kDense, 301, 1},
    {"int64", NPU_OPS_INT64, {}, Layout::kDense, 301, 1},
};

Bytes Sample(const Case& test, int input, size_t count) {
  const size_t kinds = test.leading.size(), combinations = std::pow(kinds, 4);
  const size_t period = std::pow(kinds, input % 4);
  std::minstd_rand random(input + 1);
  std::vector<float> values(count + kMargin);  // narrowing reads past the end
  for (size_t i = 0; i < count; ++i) {
    values[i] = i < combinations ? test.leading[(i / period + i / kinds * (input / 4)) % kinds]
                                 : 1 + random() % 4096 / 1024.0f;
  }
  const NpuOpsDType dtype = test.input_dtype;
  const int size = ElementSize(dtype);
  Bytes bytes(count * size);
  if (dtype == NPU_OPS_FLOAT32) {
    std::memcpy(bytes.data(), values.data(), bytes.size());
  } else if (size == 2) {
    checked::ActiveArithmetic().narrow(dtype, values.data(), bytes.data(), count);
  } else {
    for (size_t i = 0; i < count; ++i) {
      bytes[i * size] = int(values[i]) % (dtype == NPU_OPS_BOOL ? 2 : 5);
    }
  }
  return bytes;
}

// Makes `operand` a tensor, and returns how many elements it spans.
size_t Lay(Operand& operand, NpuOpsDType dtype, Layout layout, const Case& test) {
  operand.kind = Operand::Kind::kTensor;
  operand.dtype = dtype;
  if (layout == Layout::kTransposed) {
    operand.strides[0] = test.rows;
    operand.strides[1] = 1;
    return test.columns * test.rows;
  }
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
    // One that is branched on may be a count or a choice.
    for (int i = 0; i < kernel.attributes; ++i) {
      launch.attributes[i] = kernel.branches_on_attributes ? 1 : 0.25 + i / 64.0;
    }
    launch.result_type = test.result_type;
    launch.rank = test.rank();
    launch.row_axes = kernel.reduces_rows();
    const Layout usual = test.layout == Layout::kTransposed ? test.layout : Layout::kDense;
    launch.sizes[0] = test.columns;
    std::fill(launch.sizes + 1, launch.sizes + launch.rank, test.rows);
    for (int i = 0; i < kernel.outputs; ++i) {
      // As in a backward kernel, where these are the gradients of broadcast inputs.
      const bool summed = i > 0 && (test.layout == Layout::kRow || test.layout == Layout::kColumn);
      const Layout layout = kernel.row_outputs >> i & 1 ? Layout::kColumn
                            : summed                    ? test.layout
                                                        : usual;
      const size_t count = Lay(launch.outputs[i], test.result_type, layout, test);
      outputs[i].assign(count * ElementSize(test.result_type) + kMargin, 0x5a);
      launch.outputs[i].data = outputs[i].data();
    }
    // An input that is per row has no layout along the row to vary.
    int last = kernel.inputs - 1;
    while (last > 0 && kernel.IsPerRow(last) && test.layout != Layout::kScalar) --last;
    for (int i = 0; i < kernel.inputs; ++i) {
      if ((kernel.InputsOf(launch.wanted()) >> i & 1) == 0) continue;
      Operand& operand = launch.inputs[i];
      Layout layout = i == last ? test.layout : usual;
      if (kernel.IsPerRow(i) && (layout != Layout::kScalar || i == 0)) layout = Layout::kColumn;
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

// What one output may hold. A long formula can make anything of one ULP, even NaN of an infinity,
// so the answer is the checker's in each way of rounding, with a margin for how far those differ.
class Answers {
 public:
  explicit Answers(const Case& test)
      : dtype_(test.result_type),
        tolerance_(dtype_ == NPU_OPS_FLOAT32 ? 1e-4 : 1e-2),
        floor_(test.leading.data() == kExtreme ? 0x1p-120 : 1) {}

  void Add(const Bytes& answer) { answers_.push_back(answer); }

  std::optional<std::string> Compare(const Bytes& got) const {
    const size_t size = got.size() - kMargin;
    if (std::memcmp(&got[size], &answers_[0][size], kMargin) != 0) return "it wrote past the end";
    for (size_t at = 0, step = ElementSize(dtype_); at < size; at += step) {
      if (std::memcmp(&got[at], &answers_[0][at], step) == 0 || Allows(Value(got, at), at))
        continue;
      std::ostringstream text;
      text << "element " << at / step << " is " << Value(got, at) << " and should be "
           << Value(answers_[0], at);
      return text.str();
    }
    return std::nullopt;
  }

 private:
  static constexpr double kSpreads = 8;

  double Value(const Bytes& bytes, size_t at) const { return checked::ValueOf(dtype_, &bytes[at]); }

  bool Allows(double got, size_t at) const {
    const double nearest = Value(answers_[0], at);
    const auto same = [&](double other) {
      return other == nearest || (std::isnan(other) && std::isnan(nearest));
    };
    double spread = 0;
    for (const Bytes& answer : answers_) {
      const double other = Value(answer, at);
      if (same(other)) continue;
      if (!std::isfinite(other - nearest)) return true;
      spread = std::max(spread, std::abs(other - nearest));
    }
    if (!std::isfinite(nearest)) return same(got);
    return std::abs(got - nearest) <= kSpreads * spread + tolerance_ * (floor_ + std::abs(nearest));
  }

  const NpuOpsDType dtype_;
  // Far wider than any rounding, and far narrower than a fault. Extreme results may all be tiny.
  const double tolerance_, floor_;
  std::vector<Bytes> answers_;
};

std::vector<Answers> Answer(const Trial& trial, const Case& test, planner::Chip chip) {
  chip.nan_is_unequal = false;  // as on the host, with which a kernel must agree on every chip
  using enum checked::Rounding;
  std::vector<Answers> answers(trial.launch.outputs.size(), Answers(test));
  for (const checked::Rounding rounding : {kNearest, kUp, kDown, kMixed, kFlushing}) {
    // That chip documents what it flushes, and the pipeline must mend it.
    if (rounding == kFlushing && chip.flushes_subnormals) continue;
    checked::Run(trial.launch, {chip, rounding});
    for (size_t i = 0; i < answers.size(); ++i) answers[i].Add(trial.outputs[i]);
  }
  return answers;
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
  Cases cases = kernel.fills ? Cases(kFillCases) : Cases(kElementwiseCases);
  if (kernel.reduces_rows()) {
    cases = kRowCases;
    chip.launch_seconds = 0;  // so that sharing even a short row among the cores pays
  }
  for (const Case& test : cases) {
    if (!planner::Supports(chip, kernel, test.input_dtype)) continue;
    // The first case is read past L2, as a large launch is.
    chip.l2_bytes = &test == cases.data() ? 0 : INT64_MAX;
    Trial trial(kernel, test);
    Launch launch = trial.launch;
    for (int i = 0; i < kernel.inputs; ++i) upload(launch.inputs[i], trial.inputs[i]);
    for (int i = 0; i < kernel.outputs; ++i) upload(launch.outputs[i], trial.outputs[i]);
    const std::vector<Answers> answers = Answer(trial, test, chip);
    for (const planner::Step& step : planner::Plan(launch, chip, allocate)) {
      acl::Check(loaded.Launcher(step, stream)(), "aclrtLaunchKernelWithHostArgs");
    }
    NPU_OPS_ACL(runtime, aclrtSynchronizeStreamWithTimeout, stream, kTimeoutMs);

    for (int i = 0; i < kernel.outputs; ++i) {
      Bytes got(trial.outputs[i].size());
      NPU_OPS_ACL(runtime, aclrtMemcpy, got.data(), got.size(), launch.outputs[i].data, got.size(),
                  acl::kDeviceToHost);
      if (const auto difference = answers[i].Compare(got)) {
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
  if (!planner::IssuesInstructions(kernel))
    return {{}, "was built without the stage that checks it"};
  std::optional<LoadedKernel> loaded;
  try {
    loaded.emplace(kernel, std::move(binary));
    if (const auto wrong = FindWrongAnswer(kernel, *loaded, device, allocate))
      return {{}, failed + *wrong};
    return {loaded};
  } catch (const acl::Error& error) {
    const std::string what = error.is_shortage() ? "" : loaded ? failed : "did not load: ";
    return {{}, what + error.what(), error.is_shortage(), loaded.has_value()};
  } catch (const checked::Fault& fault) {
    return {{}, failed + fault.what()};
  }
}

}  // namespace npu_ops::ascend
