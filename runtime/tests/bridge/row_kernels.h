// Row kernels for the tests, which build for any backend.
#include "npu_ops/row_kernel.h"

namespace row_kernels {

using namespace npu_ops;

#define STAGE(Name, inputs, ...)                                 \
  struct Name : Elementwise {                                    \
    static constexpr int kInputs = inputs;                       \
    template <typename T>                                        \
    __aicore__ static inline void Compute(const Tile<T>& tile) { \
      using namespace AscendC;                                   \
      const auto *in = tile.input, &out = tile.output[0];        \
      const int32_t n = tile.count;                              \
      __VA_ARGS__;                                               \
    }                                                            \
  };

// clang-format off
STAGE(Plus, 2, Add(out, in[0], in[1], n))
STAGE(Minus, 2, Sub(out, in[0], in[1], n))
STAGE(Times, 2, Mul(out, in[0], in[1], n))
STAGE(Over, 2, Div(out, in[0], in[1], n))
STAGE(Scaled, 1, Muls(out, in[0], tile.attribute[0], n))
STAGE(LogPlus, 2, Ln(out, in[0], n); Add(out, out, in[1], n))
// The third input where the first two are equal, and else 0.
STAGE(WhereEqual, 3, const Mask equal(tile); Compare(equal, in[0], in[1], CMPMODE::EQ, n);
      Select(out, equal, in[2], T{0}, SELMODE::VSEL_TENSOR_SCALAR_MODE, n))
// clang-format on

template <typename Stage>
struct Cheap : Stage {
  static constexpr bool kCheap = true;
};

// Three passes that are exact on small whole numbers. Its inputs are x, y, w and a per-row r.
struct Everything : RowKernel {
  static constexpr int kInputs = 4, kOutputs = 7, kAttributes = 1;
  static constexpr uint32_t kRowInputs = 0b1000;
  using Actions = ActionList<Apply<Scaled, 3>,          // 4: r * attribute
                             Apply<Cheap<Plus>, 0, 1>,  // 5: h = x + y
                             Reduce<kMax, 5>,           // 6
                             Reduce<kMin, 0>,           // 7
                             Apply<Minus, 6, 4>,        // 8: max(h) - r * attribute
                             Apply<Minus, 5, 8>,        // 9: d = h - that
                             Apply<Times, 9, 2>,        // 10: d * w
                             Reduce<kSum, 10>,          // 11
                             Reduce<kMax, 10>,          // 12
                             Apply<Plus, 9, 12>,        // 13: d + max(d * w)
                             Store<5, 0>, Store<13, 1>, Store<13, 2>, Store<2, 3>, Store<11, 4>,
                             Store<7, 5>, Store<8, 6>>;
};

struct Softmax : RowKernel {
  using Actions = ActionList<SumExponentials<0>, Apply<Over, 3, 2>, Store<4, 0>>;
};

// Of the logits x + y, and a target. It gives the logsumexp, and the target's logit.
struct CrossEntropy : RowKernel {
  static constexpr int kInputs = 3, kOutputs = 2;
  static constexpr uint32_t kRowInputs = 0b100;
  using Actions = ActionList<Apply<Cheap<Plus>, 0, 1>,    // 3
                             SumExponentials<3>,          // 4, 5 and 6
                             Position,                    // 7
                             Apply<WhereEqual, 7, 2, 3>,  // 8
                             Reduce<kSum, 8>,             // 9
                             Apply<LogPlus, 5, 4>,        // 10
                             Store<10, 0>, Store<9, 1>>;
};

// The mean, the sum of squared deviations, and the deviations.
struct Spread : RowKernel {
  static constexpr int kOutputs = 3;
  using Actions = ActionList<Deviations<0>, Store<1, 0>, Store<2, 1>, Store<3, 2>>;
};

}  // namespace row_kernels
