#include "planner/chip.h"

namespace npu_ops::planner {
namespace {

constexpr uint32_t kAllButFloat64 = ((2u << NPU_OPS_UINT64) - 1) & ~(1u << NPU_OPS_FLOAT64);

constexpr Architecture kAtlasA2 = {
    .architecture = 2201,
    .buffer_bytes = 184 << 10,
    .l2_bytes = 192 << 20,
    .dtypes = kAllButFloat64,
    .nan_is_unequal = false,
    .flushes_subnormals = false,
    .select_has_barriers = true,
    .bytes_per_second = 1.8e12,
    .copy_bytes_per_second = 1.5e12,
    .line_bytes = 512,
    .copy_start_cycles = 12.5,
    .instruction_start_cycles = 22,
    .repeat_cycles = 1,
    .has_bank_conflicts = true,
};

constexpr Architecture kAscend950 = {
    .architecture = 3510,
    .buffer_bytes = 248 << 10,
    .l2_bytes = 128 << 20,
    .dtypes = kAllButFloat64,
    .nan_is_unequal = true,
    .flushes_subnormals = true,
    .select_has_barriers = false,
    .bytes_per_second = 1.6e12,
    .copy_bytes_per_second = 1.6e12,
    .line_bytes = 128,
    .copy_start_cycles = 30.5,
    .instruction_start_cycles = 35,
    .repeat_cycles = 2,
    .has_bank_conflicts = false,
};

constexpr Chip kChips[] = {
    {kAtlasA2, "910B1", {"Ascend910B1", "Ascend910B2", "Ascend910_93"}, 48, 1.85e9},
    {kAtlasA2, "910B3", {"Ascend910B3", "Ascend910B4"}, 40, 1.8e9},
    {kAscend950, "950", {"Ascend950PR_", "Ascend950DT_"}, 64, 1.65e9},
};

}  // namespace

std::span<const Chip> Chips() { return kChips; }

const Chip* FindChip(std::string_view soc_name) {
  for (const Chip& chip : kChips) {
    for (const char* prefix : chip.soc_names) {
      if (prefix && soc_name.starts_with(prefix)) return &chip;
    }
  }
  return nullptr;
}

}  // namespace npu_ops::planner
