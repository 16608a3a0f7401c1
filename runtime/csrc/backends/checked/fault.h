// The rules of the hardware that the checker enforces. Sources: docs/reference/checker.md.
#pragma once

#include <sstream>
#include <string>

#include "npu_ops/checked/tensors.h"

namespace npu_ops::checked {

namespace rule {
inline constexpr char kBudget[] = "ub-budget";
inline constexpr char kAlignment[] = "alignment";
inline constexpr char kOverlap[] = "overlap";
inline constexpr char kRange[] = "parameter-range";
inline constexpr char kDType[] = "dtype";
inline constexpr char kCast[] = "cast";
inline constexpr char kBounds[] = "out-of-bounds";
inline constexpr char kGatherSource[] = "gather-source";
inline constexpr char kRace[] = "write-race";
inline constexpr char kUnwritten[] = "unwritten-output";
inline constexpr char kUninitialised[] = "uninitialised";
inline constexpr char kQueue[] = "queue";
inline constexpr char kLeak[] = "leak";
inline constexpr char kMissingSync[] = "missing-sync";
inline constexpr char kUnmatchedSync[] = "unmatched-sync";
inline constexpr char kReadOnly[] = "read-only";
inline constexpr char kWholeTile[] = "whole-tile";
inline constexpr char kMaskUse[] = "mask-use";
}  // namespace rule

// Thrown within the checker. The machine adds the kernel, the line and the core.
struct Violation {
  const char* rule;
  std::string detail;
  Site site{nullptr, 0};  // if not that of the instruction at hand
};

inline std::string Describe(const Site& site) {
  return std::string(site.file) + ":" + std::to_string(site.line);
}

template <typename... Words>
[[noreturn]] __attribute__((cold, noinline)) void Violate(const char* rule, Words... words) {
  std::ostringstream detail;
  (detail << ... << words);
  throw Violation{rule, detail.str()};
}

inline void RequireRange(const char* what, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest || value > highest) {
    Violate(rule::kRange, what, " is ", value, ", outside ", lowest, " to ", highest);
  }
}

}  // namespace npu_ops::checked
