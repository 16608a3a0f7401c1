// The copies, buffers, queues and synchronisation of Ascend C that the checked backend has.
#ifndef NPU_OPS_CHECKED_PIPE_H_
#define NPU_OPS_CHECKED_PIPE_H_

#include "npu_ops/checked/tensors.h"

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };

// The source pipe times eight, plus the target pipe.
enum class HardEvent {
  MTE2_V = PIPE_MTE2 * 8 + PIPE_V,
  MTE2_MTE3 = PIPE_MTE2 * 8 + PIPE_MTE3,
  V_MTE2 = PIPE_V * 8 + PIPE_MTE2,
  V_MTE3 = PIPE_V * 8 + PIPE_MTE3,
  MTE3_MTE2 = PIPE_MTE3 * 8 + PIPE_MTE2,
  MTE3_V = PIPE_MTE3 * 8 + PIPE_V,
  V_S = PIPE_V * 8 + PIPE_S,
  S_V = PIPE_S * 8 + PIPE_V,
  MTE2_S = PIPE_MTE2 * 8 + PIPE_S,
  S_MTE2 = PIPE_S * 8 + PIPE_MTE2,
};
using TEventID = int8_t;

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen, srcStride, dstStride, rsv;
};

template <typename T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding, rightPadding;
  T paddingValue;
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& shape, const DataCopyPadExtParams<T>& pad,
                 checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_COPY_IN, {dst}, shape.blockCount, checked::BitsOf(pad.paddingValue),
        {reinterpret_cast<int64_t>(src.GetPhyAddr()), shape.blockLen, shape.srcStride,
         shape.dstStride, pad.leftPadding, pad.rightPadding, pad.isPad, src.bypasses_l2()});
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& shape, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_COPY_OUT, {src}, shape.blockCount, 0,
        {reinterpret_cast<int64_t>(dst.GetPhyAddr()), shape.blockLen, shape.dstStride,
         shape.srcStride, 0, 0, 0, dst.bypasses_l2()});
}

// DataCopy drops a tail that is short of 32 bytes.
template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint32_t count,
              checked::Site site = {}) {
  DataCopyPad(dst, src, {1, uint32_t(count * sizeof(T) / 32 * 32), 0, 0, 0}, {}, site);
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              checked::Site site = {}) {
  DataCopyPad(dst, src, {1, uint32_t(count * sizeof(T) / 32 * 32), 0, 0, 0}, site);
}

template <HardEvent kEvent>
void SetFlag(int32_t id, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_SET_FLAG, {}, 0, 0, {int(kEvent) / 8, int(kEvent) % 8, id});
}

template <HardEvent kEvent>
void WaitFlag(int32_t id, checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_WAIT_FLAG, {}, 0, 0, {int(kEvent) / 8, int(kEvent) % 8, id});
}

template <pipe_t kPipe>
void PipeBarrier(checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_BARRIER, {}, 0, 0, {kPipe});
}

inline int64_t GetBlockIdx(checked::Site site = {}) { return Issue(site, NPU_OPS_OP_BLOCK_INDEX); }
inline int64_t GetBlockNum(checked::Site site = {}) { return Issue(site, NPU_OPS_OP_BLOCK_COUNT); }

// The place of the lowest bit that equals kBit, or -1.
template <int kBit>
int64_t ScalarGetSFFValue(uint64_t value) {
  return __builtin_ffsll(kBit ? value : ~value) - 1;
}

template <TPosition kPosition = TPosition::VECCALC>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get() {
    return LocalTensor<T>(range_);
  }

 private:
  friend class TPipe;
  NpuOpsLocal range_{};
};

template <TPosition kPosition, int32_t kDepth>
class TQue {
 public:
  template <typename T>
  LocalTensor<T> AllocTensor(checked::Site site = {}) {
    return LocalTensor<T>({Issue(site, NPU_OPS_OP_ALLOC_TENSOR, {}, 0, 0, {id_}), bytes_, 0});
  }

  template <typename T>
  void EnQue(const LocalTensor<T>& tensor, checked::Site site = {}) {
    Issue(site, NPU_OPS_OP_ENQUE, {tensor}, 0, 0, {id_});
  }

  template <typename T>
  LocalTensor<T> DeQue(checked::Site site = {}) {
    return LocalTensor<T>({Issue(site, NPU_OPS_OP_DEQUE, {}, 0, 0, {id_}), bytes_, 0});
  }

  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor, checked::Site site = {}) {
    Issue(site, NPU_OPS_OP_FREE_TENSOR, {tensor}, 0, 0, {id_});
  }

 private:
  friend class TPipe;
  int64_t id_ = -1;
  int64_t bytes_ = 0;
};

class TPipe {
 public:
  explicit TPipe(checked::Site site = {}) : site_(site) { Issue(site, NPU_OPS_OP_OPEN_PIPE); }
  ~TPipe() { Issue(site_, NPU_OPS_OP_CLOSE_PIPE); }
  TPipe(const TPipe&) = delete;
  TPipe& operator=(const TPipe&) = delete;

  template <TPosition kPosition>
  void InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes, checked::Site site = {}) {
    buffer.range_.bytes = WholeBlocks(bytes);
    buffer.range_.address = Issue(site, NPU_OPS_OP_INIT_BUFFER, {}, buffer.range_.bytes);
  }

  template <TPosition kPosition, int32_t kDepth>
  void InitBuffer(TQue<kPosition, kDepth>& queue, uint8_t buffers, uint32_t bytes,
                  checked::Site site = {}) {
    queue.bytes_ = WholeBlocks(bytes);
    queue.id_ = Issue(site, NPU_OPS_OP_INIT_QUEUE, {}, queue.bytes_, 0,
                      {int64_t(kPosition), kDepth, buffers});
  }

  TEventID FetchEventID(HardEvent event, checked::Site site = {}) {
    return Issue(site, NPU_OPS_OP_FETCH_EVENT, {}, 0, 0, {int(event) / 8, int(event) % 8});
  }

 private:
  static int64_t WholeBlocks(int64_t bytes) { return (bytes + 31) / 32 * 32; }

  checked::Site site_;
};

}  // namespace AscendC

#endif  // NPU_OPS_CHECKED_PIPE_H_
