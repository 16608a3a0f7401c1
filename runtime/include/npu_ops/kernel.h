// What an op's kernel.h includes: the Ascend C API of the current backend, and the Tile that the
// pipeline hands to a compute stage.
#ifndef NPU_OPS_KERNEL_H_
#define NPU_OPS_KERNEL_H_

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/instructions.h"
#else
#include "kernel_operator.h"  // CANN's, or the checked backend's in npu_ops/checked
#endif

#include "npu_ops/dtype.h"
#include "npu_ops/masks.h"

namespace npu_ops {

// One tile of an elementwise launch, already in the compute type T. No two tensors overlap.
template <typename T>
struct Tile {
  AscendC::LocalTensor<T> input[NPU_OPS_MAX_INPUTS];  // read-only: the next tile may reuse them
  AscendC::LocalTensor<T> output[NPU_OPS_MAX_OUTPUTS];
  T attribute[NPU_OPS_MAX_ATTRIBUTES];
  int32_t count;    // whole repeats on a card; lanes past the data hold garbage
  uint32_t wanted;  // a bit for each output; touch no other, nor inputs that only others read
  NpuOpsDType result_type;

  // What Temporary and Mask borrow from, which a kernel leaves to them. Unused on the host.
  struct {
    AscendC::LocalTensor<T> scratch[NPU_OPS_MAX_SCRATCH];
    AscendC::LocalTensor<uint8_t> mask[NPU_OPS_MAX_MASKS];
    mutable int32_t scratch_taken, masks_taken;
  } pool;

  __aicore__ inline bool Wants(int index) const { return (wanted >> index & 1) != 0; }
};

#if defined(NPU_OPS_HOST_ISA)

template <typename T>
class Borrowed : public AscendC::LocalTensor<T> {
 public:
  template <int32_t N>
  __aicore__ inline Borrowed(const AscendC::LocalTensor<T> (&)[N], int32_t&)
      : AscendC::LocalTensor<T>{storage_} {}
  Borrowed(const Borrowed&) = delete;

 private:
  simd::Register storage_[simd::kTensorRegisters];
};

#else

template <typename T>
class Borrowed : public AscendC::LocalTensor<T> {
 public:
  // One too many is left empty, which the planner reports before anything is launched.
  template <int32_t N>
  __aicore__ inline Borrowed(const AscendC::LocalTensor<T> (&pool)[N], int32_t& taken)
      : AscendC::LocalTensor<T>(taken < N ? pool[taken] : AscendC::LocalTensor<T>()),
        taken_(++taken) {
#if defined(NPU_OPS_CHECKED_TENSORS_H_)
    checked::Issue({}, NPU_OPS_OP_TAKE, {*this});
#endif
  }
  __aicore__ inline ~Borrowed() { --taken_; }
  Borrowed(const Borrowed&) = delete;

 private:
  int32_t& taken_;
};

#endif

// A tensor of the tile's length that lasts until the end of its scope, and starts as garbage.
template <typename T>
struct Temporary : Borrowed<T> {
  __aicore__ inline explicit Temporary(const Tile<T>& tile)
      : Borrowed<T>(tile.pool.scratch, tile.pool.scratch_taken) {}
};

// The same for the result of a comparison.
struct Mask : Borrowed<uint8_t> {
  template <typename T>
  __aicore__ inline explicit Mask(const Tile<T>& tile)
      : Borrowed(tile.pool.mask, tile.pool.masks_taken) {}
};

// A kernel derives from one of these two or from RowKernel, and hides the members that differ.

// Defines `template <typename T> static void Compute(const Tile<T>&)`.
struct Elementwise {
  static constexpr bool kFills = false;
  static constexpr int kInputs = 1, kOutputs = 1, kAttributes = 0;
  // For each output, a bit for each input that it needs. Autograd saves only those.
  static constexpr uint32_t kReads[NPU_OPS_MAX_OUTPUTS] = {~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u};
  // If false, a launch with new values of the attributes reuses the plan of an earlier one.
  static constexpr bool kBranchesOnAttributes = true;
  // For a stage of a row kernel: it has so few instructions that the host would sooner run it again
  // in a later pass than hold its results.
  static constexpr bool kCheap = false;
};

// Defines `static void Fill(const LocalTensor<uint32_t>& words, NpuOpsDType, int32_t count)`,
// which writes `count` words (whole repeats, at most 255) of a pattern that recurs every 16 bytes.
struct Filling : Elementwise {
  static constexpr bool kFills = true;
  static constexpr int kInputs = 0;
};

}  // namespace npu_ops

#endif  // NPU_OPS_KERNEL_H_
