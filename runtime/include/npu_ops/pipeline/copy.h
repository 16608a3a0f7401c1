// Which tiles a core takes, and the copies that move a tile between global memory and UB.
#ifndef NPU_OPS_PIPELINE_COPY_H_
#define NPU_OPS_PIPELINE_COPY_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

// Where the share of `core` begins when `total` things are dealt out in order.
__aicore__ inline int64_t ShareStart(int64_t total, int64_t core, int64_t cores) {
  return total / cores * core + Smaller(total % cores, core);
}

struct Place {
  int64_t pieces[kMaxAxes];    // along each axis
  int32_t extents[kTileRank];  // along each of the tile's axes
  int64_t part;

  __aicore__ inline Place(const Tiling& tiling, int64_t tile, int64_t part_of_group)
      : part(part_of_group) {
    for (int32_t axis = 0; axis < tiling.rank; ++axis) {
      pieces[axis] = tile % tiling.cuts[axis].count;
      tile /= tiling.cuts[axis].count;
    }
    for (int32_t k = 0; k < tiling.tile_rank; ++k) {
      const int32_t axis = tiling.tile_axes[k].axis;
      extents[k] = Extent(tiling.cuts[axis], pieces[axis]);
    }
  }
};

__aicore__ inline AscendC::GlobalTensor<uint8_t> GlobalBytes(uint64_t address) {
  AscendC::GlobalTensor<uint8_t> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ uint8_t*>(address));
  return tensor;
}

__aicore__ inline uint64_t TileAddress(const Tiling& tiling, const Stream& stream,
                                       const Place& place) {
  int64_t offset = place.part * stream.part_stride;
  for (int32_t axis = 0; axis < tiling.rank; ++axis) {
    const int64_t piece = place.pieces[axis];
    const bool summed = (stream.summed >> axis & 1) != 0;
    offset += stream.strides[axis] * (summed ? piece : Start(tiling.cuts[axis], piece));
  }
  return stream.address + offset;
}

__aicore__ inline Bytes Slot(const Bytes& buffer, const Stream& stream) {
  return Slice<uint8_t>(buffer, stream.slot, stream.slot_bytes);
}

// Moves bytes, so one instruction serves every dtype, and no tail is rounded.
template <bool kInwards>
__aicore__ inline void CopyTile(const Tiling& tiling, const Stream& stream, const Place& place,
                                const Bytes& buffer) {
  int32_t extents[kTileRank], pitches[kTileRank];
  int64_t strides[kTileRank];
  int32_t row_bytes = stream.element_bytes, rows = 1, copies = 1;
  for (int32_t i = 0; i < stream.moving_axes; ++i) {
    const int32_t k = stream.order[i];
    extents[i] = place.extents[k];
    pitches[i] = stream.pitch[k] * stream.element_bytes;
    strides[i] = stream.strides[tiling.tile_axes[k].axis];
    if (i < stream.row_axes) {
      row_bytes += (extents[i] - 1) * pitches[i];
    } else if (i < stream.copy_axes) {
      rows *= extents[i];
    } else {
      copies *= extents[i];
    }
  }
  uint32_t global_gap = 0, local_gap = 0;
  if (rows > 1) {
    global_gap = static_cast<uint32_t>(strides[stream.row_axes] - row_bytes);
    local_gap = (pitches[stream.row_axes] - row_bytes) / kBlockBytes;
  }
  const AscendC::DataCopyExtParams shape{
      static_cast<uint16_t>(rows), static_cast<uint32_t>(row_bytes),
      kInwards ? global_gap : local_gap, kInwards ? local_gap : global_gap, 0};

  const uint64_t address = TileAddress(tiling, stream, place);
  const Bytes slot = Slot(buffer, stream);
  for (int32_t copy = 0; copy < copies; ++copy) {
    int64_t global = 0;
    int32_t local = 0, rest = copy;
    for (int32_t i = stream.copy_axes; i < stream.moving_axes; ++i) {
      global += rest % extents[i] * strides[i];
      local += rest % extents[i] * pitches[i];
      rest /= extents[i];
    }
    if constexpr (kInwards) {
      const AscendC::DataCopyPadExtParams<uint8_t> unpadded{false, 0, 0, 0};
      AscendC::DataCopyPad(slot[local], GlobalBytes(address + global), shape, unpadded);
    } else {
      AscendC::DataCopyPad(GlobalBytes(address + global), slot[local], shape);
    }
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_COPY_H_
