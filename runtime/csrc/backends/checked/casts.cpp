#include "backends/checked/casts.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/checked/fault.h"
#include "launch/launch.h"
#include "npu_ops/checked/vector.h"

namespace npu_ops::checked {
namespace {

using AscendC::RoundMode;

constexpr const char* kModeNames[] = {"CAST_NONE",  "CAST_RINT",  "CAST_FLOOR", "CAST_CEIL",
                                      "CAST_ROUND", "CAST_TRUNC", "CAST_ODD"};

// Sets of round modes, a bit for each.
constexpr int kNone = 1, kNearest = 2, kRounded = 0b111110, kOdd = 64;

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
    {NPU_OPS_INT32, NPU_OPS_FLOAT32, kNone | kRounded, kNone | kNearest},
    {NPU_OPS_INT32, NPU_OPS_INT16, kNone, 0},
    {NPU_OPS_INT32, NPU_OPS_INT64, kNone, 0},
    {NPU_OPS_INT64, NPU_OPS_INT32, kNone, 0},
    {NPU_OPS_INT64, NPU_OPS_FLOAT32, kRounded, 0},
    {NPU_OPS_FLOAT16, NPU_OPS_INT8, kNone | kRounded, 0},
    {NPU_OPS_FLOAT16, NPU_OPS_UINT8, kNone | kRounded, 0},
    {NPU_OPS_FLOAT16, NPU_OPS_INT16, kRounded, 0},
    {NPU_OPS_FLOAT16, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_FLOAT16, NPU_OPS_FLOAT32, kNone, kNone},
    {NPU_OPS_BFLOAT16, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_BFLOAT16, NPU_OPS_FLOAT32, kNone, kNone},
    {NPU_OPS_FLOAT32, NPU_OPS_INT16, kRounded, 0},
    {NPU_OPS_FLOAT32, NPU_OPS_INT32, kRounded, kRounded},
    {NPU_OPS_FLOAT32, NPU_OPS_INT64, kRounded, 0},
    {NPU_OPS_FLOAT32, NPU_OPS_FLOAT16, kNone | kRounded | kOdd, kNone | kNearest},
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

int32_t RoundToInteger(double value, RoundMode mode) {
  if (std::isnan(value)) return 0;
  value = std::clamp<double>(value, INT32_MIN, INT32_MAX);
  switch (mode) {
    case RoundMode::CAST_FLOOR:
      return std::floor(value);
    case RoundMode::CAST_CEIL:
      return std::ceil(value);
    case RoundMode::CAST_ROUND:
      return std::round(value);
    case RoundMode::CAST_TRUNC:
      return value;
    default:
      return std::rint(value);
  }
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

void RequireCast(NpuOpsDType to, NpuOpsDType from, int64_t mode) {
  RequireRange("the round mode", mode, 0, std::ssize(kModeNames) - 1);
  Conversion found{};
  for (const Conversion& conversion : kConversions) {
    if (conversion.from == from && conversion.to == to) found = conversion;
  }
  if (found.implemented >> mode & 1) return;
  Violate(rule::kCast, found.modes >> mode & 1 ? "the checker does not implement" : "A2 has no",
          " Cast from ", DTypeName(from), " to ", DTypeName(to), " with ", kModeNames[mode]);
}

// Every implemented conversion is exact on one side of a float.
void Cast(const Lanes& lanes, NpuOpsDType from, const Arithmetic& arithmetic) {
  const int from_bytes = ElementSize(from), to_bytes = ElementSize(lanes.dtype);
  const auto spread =
      to_bytes == 2 ? SpreaderFrom<int16_t>(from_bytes) : SpreaderFrom<int32_t>(from_bytes);
  float values[kBatch] = {};
  for (int64_t first = 0; first < lanes.count; first += kBatch) {
    const int64_t count = std::min<int64_t>(kBatch, lanes.count - first);
    const uint8_t* source = lanes.data[1] + first * from_bytes;
    if (from == NPU_OPS_FLOAT32) Read<float>(source, values, count);
    if (from == NPU_OPS_INT8) Read<int8_t>(source, values, count);
    if (from == NPU_OPS_UINT8) Read<uint8_t>(source, values, count);
    if (from == NPU_OPS_INT16) Read<int16_t>(source, values, count);
    if (from == NPU_OPS_INT32) Read<int32_t>(source, values, count);
    if (from == NPU_OPS_FLOAT16 || from == NPU_OPS_BFLOAT16)
      arithmetic.widen(from, source, values, count);

    uint8_t* target = lanes.data[0] + first * to_bytes;
    if (lanes.dtype == NPU_OPS_FLOAT32) {
      std::memcpy(target, values, count * sizeof(float));
    } else if (lanes.dtype == NPU_OPS_INT32) {
      for (int64_t i = 0; i < count; ++i) {
        const int32_t rounded = RoundToInteger(values[i], RoundMode(lanes.mode));
        std::memcpy(target + 4 * i, &rounded, 4);
      }
    } else {
      arithmetic.narrow(lanes.dtype, values, target, count);
    }
    spread(lanes.garbage[1] + first * from_bytes, lanes.garbage[0] + first * to_bytes, count);
  }
}

}  // namespace npu_ops::checked
