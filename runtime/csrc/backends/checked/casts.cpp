#include "backends/checked/casts.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/checked/fault.h"
#include "launch/launch.h"
#include "npu_ops/checked/modes.h"

namespace npu_ops::checked {
namespace {

using AscendC::RoundMode;

constexpr const char* kModeNames[] = {"CAST_NONE",  "CAST_RINT",  "CAST_FLOOR", "CAST_CEIL",
                                      "CAST_ROUND", "CAST_TRUNC", "CAST_ODD"};

// Sets of round modes, a bit for each.
constexpr int kNone = 1, kNearest = 2, kRounded = 0b111110, kTruncated = 32, kOdd = 64;

struct Conversion {
  NpuOpsDType from, to;
  int modes;        // that A2 has
  int implemented;  // of those, here
};

constexpr Conversion kConversions[] = {
    {NPU_OPS_INT8, NPU_OPS_FLOAT16, kNone, kNone},
    {NPU_OPS_UINT8, NPU_OPS_FLOAT16, kNone, kNone},
    {NPU_OPS_INT16, NPU_OPS_FLOAT16, kNone | kRounded, kNone | kNearest},
    {NPU_OPS_INT16, NPU_OPS_FLOAT32, kNone, kNone},
    {NPU_OPS_INT32, NPU_OPS_FLOAT32, kNone | kRounded, kNone | kRounded},
    {NPU_OPS_INT32, NPU_OPS_INT16, kNone, 0},
    {NPU_OPS_INT32, NPU_OPS_INT64, kNone, 0},
    {NPU_OPS_INT64, NPU_OPS_INT32, kNone, 0},
    {NPU_OPS_INT64, NPU_OPS_FLOAT32, kRounded, 0},
    {NPU_OPS_FLOAT16, NPU_OPS_INT8, kNone | kRounded, kRounded},
    {NPU_OPS_FLOAT16, NPU_OPS_UINT8, kNone | kRounded, kRounded},
    {NPU_OPS_FLOAT16, NPU_OPS_INT16, kRounded, kRounded},
    {NPU_OPS_FLOAT16, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_FLOAT16, NPU_OPS_FLOAT32, kNone, kNone},
    {NPU_OPS_BFLOAT16, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_BFLOAT16, NPU_OPS_FLOAT32, kNone, kNone},
    {NPU_OPS_FLOAT32, NPU_OPS_INT16, kRounded, kRounded},
    {NPU_OPS_FLOAT32, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_FLOAT32, NPU_OPS_INT64, kRounded, kRounded},
    {NPU_OPS_FLOAT32, NPU_OPS_FLOAT16, kNone | kRounded | kOdd,
     kNone | kNearest | kTruncated | kOdd},
    {NPU_OPS_FLOAT32, NPU_OPS_BFLOAT16, kRounded, kNearest},
    {NPU_OPS_FLOAT32, NPU_OPS_FLOAT32, kRounded, 0},
};

constexpr int kBatch = 256;

template <typename T>
void Read(const uint8_t* from, float* to, int64_t count) {
  T values[kBatch];
  std::memcpy(values, from, count * sizeof(T));
  std::copy_n(values, count, to);
}

double RoundToWhole(double value, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR:
      return std::floor(value);
    case RoundMode::CAST_CEIL:
      return std::ceil(value);
    case RoundMode::CAST_ROUND:
      return std::round(value);
    case RoundMode::CAST_TRUNC:
      return std::trunc(value);
    case RoundMode::CAST_ODD:
      return value == std::trunc(value) ? value : 2 * std::floor(value / 2) + 1;
    default:
      return std::rint(value);
  }
}

// To so many significant bits, in steps of at least 2^least_exponent.
double RoundToBits(double value, int bits, int least_exponent, RoundMode mode) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int exponent = std::max(std::ilogb(value) + 1 - bits, least_exponent);
  return std::ldexp(RoundToWhole(std::ldexp(value, -exponent), mode), exponent);
}

// Saturates, and gives 0 for NaN.
template <typename T>
void WriteIntegers(const float* from, uint8_t* to, int64_t count, RoundMode mode) {
  using Limits = std::numeric_limits<T>;
  for (int64_t i = 0; i < count; ++i) {
    const double whole = std::isnan(from[i]) ? 0 : RoundToWhole(from[i], mode);
    const T value =
        whole >= double(Limits::max()) ? Limits::max() : T(std::max<double>(whole, Limits::min()));
    std::memcpy(to + i * sizeof(T), &value, sizeof(T));
  }
}

template <typename T>
T Element(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// A lane is garbage if any bit of its source was.
template <typename From, typename To>
void Spread(const uint8_t* from, uint8_t* to, int64_t count) {
  From sources[kBatch];
  To results[kBatch];
  std::memcpy(sources, from, count * sizeof(From));
  for (int64_t i = 0; i < count; ++i) results[i] = -(sources[i] != 0);
  std::memcpy(to, results, count * sizeof(To));
}

template <typename To>
auto SpreaderFrom(int bytes) {
  return bytes == 1 ? Spread<int8_t, To> : bytes == 2 ? Spread<int16_t, To> : Spread<int32_t, To>;
}

}  // namespace

const char* DTypeName(int64_t dtype) {
  constexpr const char* kNames[] = {"float",    "half",     "bfloat16_t", "double",  "bool",
                                    "uint8_t",  "int8_t",   "int16_t",    "int32_t", "int64_t",
                                    "uint16_t", "uint32_t", "uint64_t"};
  return dtype >= 0 && dtype < std::ssize(kNames) ? kNames[dtype] : "an unknown type";
}

long double ValueOf(NpuOpsDType dtype, const uint8_t* element) {
  const int size = ElementSize(dtype);
  if (dtype == NPU_OPS_FLOAT32) return Element<float>(element);
  if (dtype == NPU_OPS_FLOAT64) return Element<double>(element);
  if (dtype == NPU_OPS_FLOAT16 || dtype == NPU_OPS_BFLOAT16) {
    float value;
    ActiveArithmetic().widen(dtype, element, &value, 1);
    return value;
  }
  uint64_t bits = 0;
  std::memcpy(&bits, element, size);
  if (dtype < NPU_OPS_INT8 || dtype > NPU_OPS_INT64) return bits;
  return int64_t(bits << (64 - 8 * size)) >> (64 - 8 * size);
}

void RequireCast(NpuOpsDType to, NpuOpsDType from, int64_t mode) {
  RequireRange("the round mode", mode, 0, std::ssize(kModeNames) - 1);
  Conversion found{};
  for (const Conversion& conversion : kConversions) {
    if (conversion.from == from && conversion.to == to) found = conversion;
  }
  if (found.implemented >> mode & 1) return;
  Violate(rule::kCast,
          found.modes >> mode & 1 ? "the checker does not implement" : "the chip has no",
          " Cast from ", DTypeName(from), " to ", DTypeName(to), " with ", kModeNames[mode]);
}

// Every implemented conversion is exact on one side of a float.
void Cast(const Lanes& lanes, NpuOpsDType from, const Arithmetic& arithmetic) {
  const int from_bytes = ElementSize(from), to_bytes = ElementSize(lanes.dtype);
  const auto spread = to_bytes == 1   ? SpreaderFrom<int8_t>(from_bytes)
                      : to_bytes == 2 ? SpreaderFrom<int16_t>(from_bytes)
                      : to_bytes == 4 ? SpreaderFrom<int32_t>(from_bytes)
                                      : SpreaderFrom<int64_t>(from_bytes);
  const auto mode = RoundMode(lanes.mode);
  const bool is_nearest = mode == RoundMode::CAST_NONE || mode == RoundMode::CAST_RINT;
  float values[kBatch] = {};
  for (int64_t first = 0; first < lanes.count; first += kBatch) {
    const int64_t count = std::min<int64_t>(kBatch, lanes.count - first);
    const uint8_t* source = lanes.data[1] + first * from_bytes;
    if (from == NPU_OPS_FLOAT32) Read<float>(source, values, count);
    if (from == NPU_OPS_INT8) Read<int8_t>(source, values, count);
    if (from == NPU_OPS_UINT8) Read<uint8_t>(source, values, count);
    if (from == NPU_OPS_INT16) Read<int16_t>(source, values, count);
    if (from == NPU_OPS_INT32) Read<int32_t>(source, values, count);
    for (int64_t i = 0; from == NPU_OPS_INT32 && !is_nearest && i < count; ++i) {
      values[i] = RoundToBits(Element<int32_t>(source + 4 * i), 24, 0, mode);
    }
    if (from == NPU_OPS_FLOAT16 || from == NPU_OPS_BFLOAT16)
      arithmetic.widen(from, source, values, count);

    uint8_t* target = lanes.data[0] + first * to_bytes;
    if (lanes.dtype == NPU_OPS_FLOAT32) std::memcpy(target, values, count * sizeof(float));
    if (lanes.dtype == NPU_OPS_INT8) WriteIntegers<int8_t>(values, target, count, mode);
    if (lanes.dtype == NPU_OPS_UINT8) WriteIntegers<uint8_t>(values, target, count, mode);
    if (lanes.dtype == NPU_OPS_INT16) WriteIntegers<int16_t>(values, target, count, mode);
    if (lanes.dtype == NPU_OPS_INT32) WriteIntegers<int32_t>(values, target, count, mode);
    if (lanes.dtype == NPU_OPS_INT64) WriteIntegers<int64_t>(values, target, count, mode);
    if (lanes.dtype == NPU_OPS_FLOAT16 || lanes.dtype == NPU_OPS_BFLOAT16) {
      // Only float16 has a mode other than nearest here, and those never overflow.
      constexpr float kLargestHalf = 65504;
      for (int64_t i = 0; !is_nearest && i < count; ++i) {
        if (!std::isfinite(values[i])) continue;
        values[i] = RoundToBits(std::clamp(values[i], -kLargestHalf, kLargestHalf), 11, -24, mode);
      }
      arithmetic.narrow(lanes.dtype, values, target, count);
    }
    spread(lanes.garbage[1] + first * from_bytes, lanes.garbage[0] + first * to_bytes, count);
  }
}

}  // namespace npu_ops::checked
