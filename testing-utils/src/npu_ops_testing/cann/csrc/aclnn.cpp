// The aclnn operators behind torch_npu's own kernels: enough to move data, and to show which
// calls reach those kernels. They compute in double and say nothing of CANN's accuracy.
#include <cmath>
#include <memory>
#include <variant>

#include "tensor.h"

namespace stand_in {
namespace {

using Operand = std::variant<Tensor, Value>;
using In = const Operand*;  // an aclTensor or an aclScalar
using Formula = std::function<Value(const Value*)>;

Task Map(In out, std::initializer_list<In> operands, Formula formula) {
  std::vector<Operand> inputs;
  for (const In operand : operands) inputs.push_back(*operand);
  return [out = std::get<Tensor>(*out), inputs, formula] {
    ForEachIndex(out.sizes, [&](const Sizes& index) {
      Value values[3];
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto* tensor = std::get_if<Tensor>(&inputs[i]);
        values[i] = tensor ? Load(tensor->dtype, tensor->At(index)) : std::get<Value>(inputs[i]);
      }
      Store(out.dtype, out.At(index), formula(values));
    });
  };
}

Value First(const Value* v) { return v[0]; }

Task Copy(In to, In from) {
  const auto &out = std::get<Tensor>(*to), &in = std::get<Tensor>(*from);
  return out.dtype == in.dtype ? CopyElements(out, in) : Map(to, {from}, First);
}

// The doctor clears a tensor of L2's size, many times.
Task Zero(In x) {
  const auto& out = std::get<Tensor>(*x);
  if (out.strides != Sizes{1} || out.sizes[0] == 0) return Map(x, {}, [](auto) { return 0; });
  return [out] { std::fill_n(out.At({0}), out.sizes[0] * ElementSize(out.dtype), std::byte{}); };
}

Task Sum(In from, const Sizes& axes, In to) {
  const auto& in = std::get<Tensor>(*from);
  Sizes kept = in.sizes, summed(kept.size(), 1);
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    bool listed = axes.empty();
    for (const int64_t given : axes) listed |= (given + kept.size()) % kept.size() == axis;
    if (listed) std::swap(kept[axis], summed[axis]);
  }
  return [in, out = std::get<Tensor>(*to), kept, summed] {
    std::vector<Value> totals;
    ForEachIndex(kept, [&](const Sizes& outer) {
      Value& total = totals.emplace_back();
      ForEachIndex(summed, [&](Sizes index) {
        for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += outer[axis];
        total += Load(in.dtype, in.At(index));
      });
    });
    auto next = totals.begin();
    ForEachIndex(out.sizes, [&](const Sizes& index) { Store(out.dtype, out.At(index), *next++); });
  };
}

Task Clamp(In x, In low, In high, In out) {
  const double least = low ? std::get<Value>(*low).real() : -INFINITY;
  const double most = high ? std::get<Value>(*high).real() : INFINITY;
  return Map(out, {x}, [=](auto v) { return std::min(std::max(v[0].real(), least), most); });
}

// Complex arithmetic on real numbers would turn their infinities into NaN.
bool Real(const Value* v) { return v[0].imag() == 0 && v[1].imag() == 0; }
Value Mul(const Value* v) { return Real(v) ? v[0].real() * v[1].real() : v[0] * v[1]; }
Value Div(const Value* v) { return Real(v) ? v[0].real() / v[1].real() : v[0] / v[1]; }
Value Add(const Value* v) { return v[0] + v[1] * v[2].real(); }
Value Sub(const Value* v) { return v[0] - v[1] * v[2].real(); }
Value Complex(const Value* v) { return {v[0].real(), v[1].real()}; }
Value Sqrt(const Value* v) { return Real(v) ? std::sqrt(v[0].real()) : std::sqrt(v[0]); }
Value Greater(const Value* v) { return v[0].real() > v[1].real(); }

Value Xlogy(const Value* v) {
  const double x = v[0].real(), y = v[1].real();
  return x == 0 && !std::isnan(y) ? 0 : x * std::log(y);
}

Formula Rounded(int mode) {
  return [mode](const Value* v) {
    const Value quotient = Div(v);
    if (mode == 0) return quotient;
    return Value(mode == 1 ? std::trunc(quotient.real()) : std::floor(quotient.real()));
  };
}

}  // namespace

extern "C" {

In aclCreateTensor(const int64_t* sizes, uint64_t rank, aclDataType dtype, const int64_t* strides,
                   int64_t offset, aclFormat, const int64_t*, uint64_t, void* storage) {
  const auto* data = static_cast<std::byte*>(storage) + offset * ElementSize(dtype);
  return new Operand(Tensor{dtype, {sizes, sizes + rank}, {strides, strides + rank}, data});
}

In aclCreateScalar(void* value, aclDataType dtype) { return new Operand(Load(dtype, value)); }
Sizes* aclCreateIntArray(const int64_t* values, uint64_t n) {
  return new Sizes(values, values + n);
}
int aclDestroyTensor(In tensor) { return delete tensor, 0; }
int aclDestroyScalar(In scalar) { return delete scalar, 0; }
int aclDestroyIntArray(const Sizes* values) { return delete values, 0; }

// An operator is two calls: the first describes the work, and the second puts it on a stream.
#define OPERATOR(name, task, ...)                                                    \
  int aclnn##name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace, Task** work) { \
    return Call(__func__, [&] { *workspace = 0, *work = new Task(task); });          \
  }                                                                                  \
  int aclnn##name(void*, uint64_t, Task* work, aclrtStream stream) {                 \
    return Call(__func__, [&] { Enqueue(stream, *std::unique_ptr<Task>(work)); });   \
  }
#define UNARY(name, formula)                           \
  OPERATOR(name, Map(out, {x}, formula), In x, In out) \
  OPERATOR(Inplace##name, Map(x, {x}, formula), In x)
#define BINARY(name, formula)                                   \
  OPERATOR(name, Map(out, {x, y}, formula), In x, In y, In out) \
  OPERATOR(Inplace##name, Map(x, {x, y}, formula), In x, In y)
#define SCALED(name, formula)                                                    \
  OPERATOR(name, Map(out, {x, y, alpha}, formula), In x, In y, In alpha, In out) \
  OPERATOR(Inplace##name, Map(x, {x, y, alpha}, formula), In x, In y, In alpha)
#define ROUNDING(name)                                                          \
  OPERATOR(name, Map(out, {x, y}, Rounded(mode)), In x, In y, int mode, In out) \
  OPERATOR(Inplace##name, Map(x, {x, y}, Rounded(mode)), In x, In y, int mode)

OPERATOR(InplaceCopy, Copy(to, from), In to, In from)
OPERATOR(Cast, Copy(to, from), In from, aclDataType, In to)
OPERATOR(InplaceFillScalar, Map(x, {value}, First), In x, In value)
OPERATOR(InplaceFillTensor, Map(x, {value}, First), In x, In value)
OPERATOR(InplaceZero, Zero(x), In x)
OPERATOR(InplaceOne, Map(x, {}, [](auto) { return 1; }), In x)
OPERATOR(ReduceSum, Sum(x, *axes, out), In x, const Sizes* axes, bool, aclDataType, In out)
OPERATOR(Clamp, Clamp(x, low, high, out), In x, In low, In high, In out)
OPERATOR(ClampMin, Clamp(x, low, nullptr, out), In x, In low, In out)
OPERATOR(ClampMax, Clamp(x, nullptr, high, out), In x, In high, In out)
UNARY(Sqrt, Sqrt)
UNARY(Neg, [](auto v) { return -v[0]; })
UNARY(Reciprocal, [](auto v) { return 1 / v[0].real(); })
UNARY(IsFinite, [](auto v) { return std::isfinite(v[0].real()); })
BINARY(Complex, Complex)
BINARY(Mul, Mul)
BINARY(Muls, Mul)
BINARY(Div, Div)
BINARY(Divs, Div)
BINARY(GtScalar, Greater)
BINARY(GtTensor, Greater)
BINARY(XLogYTensor, Xlogy)
BINARY(XLogYScalarOther, Xlogy)
BINARY(XLogYScalarSelf, Xlogy)
SCALED(Add, Add)
SCALED(Adds, Add)
SCALED(Sub, Sub)
SCALED(Subs, Sub)
ROUNDING(DivMod)
ROUNDING(DivMods)

}  // extern "C"
}  // namespace stand_in
