// A row kernel reduces each row of its inputs, and may use the results on that same row. It is a
// list of actions on numbered wires, and the runtime owns every loop over them. RMSNorm is:
//
//   struct Kernel : RowKernel {
//     static constexpr int kInputs = 2, kOutputs = 1, kAttributes = 2;   // x and a weight
//     using Actions = ActionList<Apply<Square, 0>,      // wire 2: x * x
//                                Reduce<kSum, 2>,       // wire 3: one number for the row
//                                Apply<Scale, 3>,       // wire 4: 1 / sqrt(mean + epsilon)
//                                Apply<Norm, 0, 4, 1>,  // wire 5: x * scale * weight
//                                Store<5, 0>>;
//   };
//
// The inputs are wires 0 to kInputs - 1, and each action numbers its results after those before.
// A wire is per row if it is one of kRowInputs, a reduction, or a result of an Apply that reads
// only such wires. Any other wire has a value for each element.
//
// Where a row fits in fast memory, its wires stay there and each input is read once. A longer row
// is read again for each reduction that waits for another, and its wires are computed again.
#ifndef NPU_OPS_ROW_KERNEL_H_
#define NPU_OPS_ROW_KERNEL_H_

#include "npu_ops/kernel.h"

namespace npu_ops {

// NaN wins in kMax and kMin.
enum Combiner { kSum, kMax, kMin };

// Runs an Elementwise kernel on these wires, and gives a wire for each of its outputs. The stage
// sees all the attributes of the row kernel.
template <typename Stage, int... Wires>
struct Apply {};

// Gives each element's index along its row, as a float. The row must not be longer than 2^24.
struct Position {};

// Gives one wire: the combination of the row's elements.
template <Combiner How, int Wire>
struct Reduce {};

// Gives three wires, and reads a long row only once for the first two:
//   shift  the row's maximum, or 0 if that is infinite
//   sum    of the third wire over the row
//   terms  exp(element - shift)
template <int Wire>
struct SumExponentials {};

// Gives three wires, which stay accurate when the mean is far larger than the spread:
//   mean        of the row
//   sum         of the squares of the third wire over the row
//   deviations  element - mean
template <int Wire>
struct Deviations {};

// Writes a wire to an output. The output of a wire that is per row has one element for each row.
// Along any other axis where an output's stride is 0, it receives the sum, as in any launch.
template <int Wire, int Output>
struct Store {};

template <typename... Actions>
struct ActionList {};

// Defines `using Actions = ActionList<...>`. Every output is always wanted.
struct RowKernel : Elementwise {
  // A bit for each input that is the same all along a row, in every launch.
  static constexpr uint32_t kRowInputs = 0;
};

}  // namespace npu_ops

#endif  // NPU_OPS_ROW_KERNEL_H_
