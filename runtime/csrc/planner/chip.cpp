#include "planner/chip.h"

namespace npu_ops::planner {
namespace {

constexpr uint32_t kAllButFloat64 = ((2u << NPU_OPS_UINT64) - 1) & ~(1u << NPU_OPS_FLOAT64);

constexpr Architecture kAtlasA2 = {
    .architecture = 2201,
    .buffer_bytes = 184 << 10,
    .dtypes = kAllButFloat64,
    .nan_is_unequal = false,
    .flushes_subnormals = false,
    .select_has_barriers = true,
    .bytes_per_second = 1.5e12,
    .best_alignment = 512,
    .copy_start_cycles = 12.5,
    .instruction_start_cycles = 22,
    .computes_in_registers = false,
    .launch_seconds = 2.61e-6,
    .cold_slowdown = 1.13,
    .write_share = 0.17,
    .l2_share = 0.85,
};

constexpr Architecture kAscend950 = {
    .architecture = 3510,
    .buffer_bytes = 248 << 10,
    .dtypes = kAllButFloat64,
    .nan_is_unequal = true,
    .flushes_subnormals = true,
    .select_has_barriers = false,
    .bytes_per_second = 1.6e12,
    .best_alignment = 32,
    .copy_start_cycles = 30.5,
    .instruction_start_cycles = 35,
    .computes_in_registers = true,
    .launch_seconds = 1.59e-6,
    .cold_slowdown = 1.06,
    .write_share = 0.33,
    .l2_share = 0.73,
};

// From CANN's platform files. The first that matches a name counts.
constexpr Chip kChips[] = {
    {kAtlasA2, "910B2", {"Ascend910B2", "Ascend910_938"}, 48, 1.8e9, 192 << 20},
    {kAtlasA2, "910B1", {"Ascend910B1", "Ascend910_939"}, 48, 1.85e9, 192 << 20},
    {kAtlasA2, "910B3", {"Ascend910B3", "Ascend910_937"}, 40, 1.8e9, 192 << 20},
    {kAtlasA2, "910B4-1", {"Ascend910B4-1", "Ascend910_93"}, 40, 1.5e9, 168 << 20},
    {kAtlasA2, "910B4", {"Ascend910B4"}, 40, 1.5e9, 96 << 20},
    {kAscend950, "950", {"Ascend950PR_", "Ascend950DT_"}, 64, 1.65e9, 128 << 20},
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
