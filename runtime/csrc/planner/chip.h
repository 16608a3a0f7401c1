// A target chip, as the planner, the checker, the cost model and the compiler's options see it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "launch/api.h"
#include "npu_ops/dtype.h"

namespace npu_ops::planner {

// What the chips of one architecture share. docs/reference/cost-model.md has the sources.
struct Architecture {
  int architecture;      // for --npu-arch=dav-N and __NPU_ARCH__
  int32_t buffer_bytes;  // of UB, without the 8 KiB that CANN keeps
  uint32_t dtypes;       // a bit for each NpuOpsDType that the pipeline can convert

  bool nan_is_unequal;      // whether Compare's NE is true for NaN
  bool flushes_subnormals;  // in Div, Sqrt, Ln and Exp, unless they are configured not to
  bool select_has_barriers;

  // Fitted to Huawei's samples.
  double bytes_per_second;  // of long copies
  int best_alignment;       // in bytes, at which a copy runs best
  double copy_start_cycles;
  int instruction_start_cycles;
  // If so, an instruction is a loop of loads and stores, which share two ports and meet in no bank.
  bool computes_in_registers;

  // Fitted to its stock kernels, which were timed whole and after L2 was flushed.
  double launch_seconds;
  double cold_slowdown;  // of the copies
  double write_share;    // of a write's time, that is paid although L2 takes it
  double l2_share;       // of L2, that holds the launch's data
};

// A copy with fewer `cores` stands for a launch that may use only so many.
struct Chip : Architecture {
  const char* name;
  const char* soc_names[2];  // how aclrtGetSocName's answer starts
  int cores;
  double hertz;
  int64_t l2_bytes;

  bool Converts(NpuOpsDType dtype) const { return dtypes >> dtype & 1; }

  Chip WithCores(int count) const {
    Chip limited = *this;
    limited.cores = count;
    return limited;
  }
};

// The default first.
NPU_OPS_API std::span<const Chip> Chips();

// Null if unsupported. One row stands for every 950, so
// on a card take the number of cores from the device.
NPU_OPS_API const Chip* FindChip(std::string_view soc_name);

}  // namespace npu_ops::planner
