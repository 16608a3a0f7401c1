// A row kernel's list of actions, turned into a table at compile time.
#ifndef NPU_OPS_WIRING_H_
#define NPU_OPS_WIRING_H_

#include "npu_ops/action.h"
#include "npu_ops/row_kernel.h"

namespace npu_ops {

struct Wiring {
  NpuOpsAction actions[NPU_OPS_MAX_ACTIONS];
  int action_count, wire_count;
  uint64_t row_wires;  // a bit for each wire that is per row
};

// For each kind of action, its plain data, and its stage or else void.
template <typename Action>
struct ActionTraits;

template <typename Applied, int... Wires>
struct ActionTraits<Apply<Applied, Wires...>> {
  static_assert(sizeof...(Wires) == Applied::kInputs, "Apply needs a wire for each input");
  using Stage = Applied;
  static constexpr NpuOpsAction kData = {
      NPU_OPS_APPLY, sizeof...(Wires), {Wires...}, Applied::kOutputs, 0, 0};
};

template <>
struct ActionTraits<Position> {
  using Stage = void;
  static constexpr NpuOpsAction kData = {NPU_OPS_POSITION, 0, {}, 1, 0, 0};
};

template <Combiner How, int Wire>
struct ActionTraits<Reduce<How, Wire>> {
  using Stage = void;
  static constexpr NpuOpsAction kData = {
      How == kSum ? NPU_OPS_SUM : (How == kMax ? NPU_OPS_MAX : NPU_OPS_MIN), 1, {Wire}, 1, 0, 0};
};

template <int Wire>
struct ActionTraits<SumExponentials<Wire>> {
  using Stage = void;
  static constexpr NpuOpsAction kData = {NPU_OPS_SUM_EXPONENTIALS, 1, {Wire}, 3, 0, 0};
};

template <int Wire>
struct ActionTraits<Deviations<Wire>> {
  using Stage = void;
  static constexpr NpuOpsAction kData = {NPU_OPS_DEVIATIONS, 1, {Wire}, 3, 0, 0};
};

template <int Wire, int Output>
struct ActionTraits<Store<Wire, Output>> {
  using Stage = void;
  static constexpr NpuOpsAction kData = {NPU_OPS_STORE, 1, {Wire}, 0, 0, Output};
};

namespace detail {

// Not constexpr, so a kernel that reaches one of these fails to build, with its name in the error.
void AWireIsReadBeforeItIsGiven();
void AReductionReadsAWireThatIsPerRow();
void EachOutputNeedsExactlyOneStore();
void TheKernelHasTooManyWires();

template <typename Kernel, typename... Actions>
constexpr Wiring Wire(ActionList<Actions...>) {
  static_assert(sizeof...(Actions) <= NPU_OPS_MAX_ACTIONS, "the kernel has too many actions");
  Wiring wiring = {
      {ActionTraits<Actions>::kData...}, sizeof...(Actions), Kernel::kInputs, Kernel::kRowInputs};
  uint32_t stored = 0;
  for (int i = 0; i < wiring.action_count; ++i) {
    NpuOpsAction& action = wiring.actions[i];
    bool reads_elements = false;
    for (int s = 0; s < action.source_count; ++s) {
      const int wire = action.sources[s];
      if (wire < 0 || wire >= wiring.wire_count) AWireIsReadBeforeItIsGiven();
      reads_elements |= (wiring.row_wires >> wire & 1) == 0;
    }
    action.first_result = wiring.wire_count;
    wiring.wire_count += action.result_count;
    if (wiring.wire_count > NPU_OPS_MAX_WIRES) TheKernelHasTooManyWires();

    int per_row = 0;  // so many of its first results are
    if (action.kind == NPU_OPS_APPLY) {
      per_row = reads_elements ? 0 : action.result_count;
    } else if (action.kind == NPU_OPS_STORE) {
      if ((stored >> action.output & 1) != 0) EachOutputNeedsExactlyOneStore();
      stored |= 1u << action.output;
    } else if (action.kind != NPU_OPS_POSITION) {
      if (!reads_elements) AReductionReadsAWireThatIsPerRow();
      per_row = action.result_count == 3 ? 2 : 1;
    }
    for (int r = 0; r < per_row; ++r) wiring.row_wires |= uint64_t{1} << (action.first_result + r);
  }
  if (stored != (1u << Kernel::kOutputs) - 1) EachOutputNeedsExactlyOneStore();
  return wiring;
}

}  // namespace detail

template <typename Kernel>
constexpr Wiring kWiring = detail::Wire<Kernel>(typename Kernel::Actions{});

}  // namespace npu_ops

#endif  // NPU_OPS_WIRING_H_
