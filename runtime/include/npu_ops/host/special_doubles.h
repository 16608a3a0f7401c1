// The special functions that the C library lacks, of one float64.
#ifndef NPU_OPS_HOST_SPECIAL_DOUBLES_H_
#define NPU_OPS_HOST_SPECIAL_DOUBLES_H_

// Each instruction set has its own copy, so that the linker cannot mix them up.
namespace npu_ops::special {
inline namespace NPU_OPS_HOST_ISA {

constexpr double kPi = 3.141592653589793, kRootOfPi = 1.772453850905516;
constexpr double kRootOfTwo = 1.4142135623730951, kInfinity = __builtin_inf();

// e^(factor x^2), with what rounding took from the square put back.
inline double Gaussian(double x, double factor) {
  if (__builtin_fabs(x) > 40) x = 40;  // the result is already zero or infinite
  const double square = x * x;
  return __builtin_exp(factor * square) * (1 + factor * __builtin_fma(x, x, -square));
}

inline double Erfcx(double x) {
  if (!(x > 25)) return Gaussian(x, 1) * __builtin_erfc(x);
  double sum = 1;
  for (int k = 9; k > 0; --k) sum = 1 - sum * (k - 0.5) / x / x;
  return sum / kRootOfPi / x;
}

inline double LogNdtr(double x) {
  const double tail = Erfcx(__builtin_fabs(x) / kRootOfTwo) / 2;
  return x < 0 ? __builtin_log(tail) - x / 2 * x : __builtin_log1p(-tail * Gaussian(x, -0.5));
}

// The y of erf(y) = x, for an x from 0 to 1 of which `rest` is 1 - x. Newton's method works on
// whichever of the two is the smaller, and so has all of its digits.
inline double InvertErf(double x, double rest) {
  if (!(rest > 0)) return rest == 0 ? kInfinity : __builtin_nan("");
  const double logarithm = __builtin_log(rest);
  double y = x < 0.5 ? x * kRootOfPi / 2 : __builtin_sqrt(-logarithm);
  for (int step = 0; step < 7; ++step) {
    if (x < 0.5) {
      y -= (__builtin_erf(y) - x) * kRootOfPi / 2 * __builtin_exp(y * y);
    } else {
      const double scaled = Erfcx(y);
      y += (__builtin_log(scaled) - y * y - logarithm) * scaled * kRootOfPi / 2;
    }
  }
  return y;
}

inline double Erfinv(double x) {
  return __builtin_copysign(InvertErf(__builtin_fabs(x), 1 - __builtin_fabs(x)), x);
}

inline double Ndtri(double chance) {
  const double x = 2 * chance - 1, rest = 2 * (chance < 0.5 ? chance : 1 - chance);
  return __builtin_copysign(kRootOfTwo * InvertErf(__builtin_fabs(x), rest), x);
}

// Of order 0 or 1, times e^-|x| if `scaled`: the power series, and from 20 on the asymptotic one.
inline double Bessel(int order, bool scaled, double x) {
  const double size = __builtin_fabs(x);
  double sum = 1, growth = 1;
  if (size < 20) {
    for (int k = 40; k > 0; --k) sum = 1 + sum * size * size / (4 * k * (k + order));
    sum *= (order ? size / 2 : 1) * (scaled ? __builtin_exp(-size) : 1);
  } else {
    for (int k = 36; k > 0; --k) {
      sum = 1 + sum * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k) / size;
    }
    sum /= kRootOfTwo * kRootOfPi * __builtin_sqrt(size);
    if (!scaled) growth = __builtin_exp(size / 2);
  }
  return __builtin_copysign(sum * growth * growth, order ? x : 1);
}

// The sum of B(2k) / x^2k over the Bernoulli numbers from k = 1, each over 2k if `divided`.
inline double BernoulliSeries(double x, bool divided) {
  constexpr double kNumbers[] = {1 / 6.,  -1 / 30.,     1 / 42., -1 / 30.,
                                 5 / 66., -691 / 2730., 7 / 6.};
  double sum = 0;
  for (int k = 7; k > 0; --k) sum = (sum + kNumbers[k - 1] / (divided ? 2 * k : 1)) / x / x;
  return sum;
}

inline double Digamma(double x) {
  if (x < 0) {
    const double offset = x - __builtin_round(x);
    return offset == 0 ? __builtin_nan("") : Digamma(1 - x) - kPi / __builtin_tan(kPi * offset);
  }
  const int steps = x < 14 ? 14 - int(x) : 0;
  double passed = 0;
  for (int k = steps - 1; k > 0; --k) passed += 1 / (x + k);
  const double far = x + steps;
  const double sum = __builtin_log(far) - passed - (0.5 / far + BernoulliSeries(far, true));
  return steps ? sum - 1 / x : sum;
}

inline double Trigamma(double x) {
  if (x < 0) {
    const double pole = kPi / __builtin_sin(kPi * (x - __builtin_round(x)));
    return pole * pole - Trigamma(1 - x);
  }
  const int steps = x < 14 ? 14 - int(x) : 0;
  const double far = x + steps;
  double sum = (1 + (0.5 / far + BernoulliSeries(far, false))) / far;
  for (int k = steps - 1; k >= 0; --k) sum += 1 / (x + k) / (x + k);
  return sum;
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::special

#endif  // NPU_OPS_HOST_SPECIAL_DOUBLES_H_
