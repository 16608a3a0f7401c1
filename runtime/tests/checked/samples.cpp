// Our own programs for the work that Huawei has timed on a card, for test_model.py.
#include <algorithm>

#include "kernel_operator.h"
#include "npu_ops/checked/run.h"

using namespace AscendC;

namespace {

GlobalTensor<half> Global(uint64_t index) {
  GlobalTensor<half> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<half*>(index << 40));
  return tensor;
}

LocalTensor<uint8_t> WholeBuffer(TPipe& pipe) {
  TBuf<> buffer;
  pipe.InitBuffer(buffer, 184 * 1024);
  return buffer.Get<uint8_t>();
}

template <HardEvent kEvent>
void Synchronise() {
  SetFlag<kEvent>(0);
  WaitFlag<kEvent>(0);
}

}  // namespace

#define SAMPLE(name) extern "C" void name(const NpuOpsPort* port, const int64_t* given)

// Adds two float16 matrices of 8192 x 8192 through three buffers that lie end to end.
SAMPLE(add) {
  checked::port = *port;
  const int64_t piece = given[0], bypasses_l2 = given[1];
  TPipe pipe;
  const auto x = WholeBuffer(pipe).ReinterpretCast<half>(), y = x[piece], z = y[piece];
  GlobalTensor<half> first = Global(1), second = Global(2);
  if (bypasses_l2) {
    first.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    second.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
  }
  const auto boundary = [](int64_t core) { return 8192 * core / GetBlockNum() * 8192; };
  const int64_t end = boundary(GetBlockIdx() + 1);
  for (int64_t at = boundary(GetBlockIdx()); at < end; at += piece) {
    const int32_t count = std::min(piece, end - at);
    DataCopy(x, first[at], count);
    DataCopy(y, second[at], count);
    Synchronise<HardEvent::MTE2_V>();
    Add(z, x, y, count);
    Synchronise<HardEvent::V_MTE3>();
    DataCopy(Global(3)[at], z, count);
    Synchronise<HardEvent::MTE3_MTE2>();
  }
}

// Reads a float16 matrix of 12288 rows, a box at a time.
SAMPLE(read_matrix) {
  checked::port = *port;
  const int64_t width = given[0], rows = given[1], columns = given[2];
  TPipe pipe;
  const auto box = WholeBuffer(pipe).ReinterpretCast<half>();
  const int64_t share = 12288 / GetBlockNum(), first = share * GetBlockIdx();
  for (int64_t row = first; row < first + share; row += rows) {
    for (int64_t column = 0; column < width; column += columns) {
      const uint32_t bytes = 2 * std::min(columns, width - column);
      DataCopyPad(box, Global(1)[row * width + column],
                  {uint16_t(rows), bytes, uint32_t(2 * width - bytes), 0, 0}, {});
    }
  }
}

// One Add of 4096 floats, with its operands at the given addresses.
SAMPLE(add_at) {
  checked::port = *port;
  TPipe pipe;
  const auto buffer = WholeBuffer(pipe);
  const auto at = [&](int i) { return buffer[given[i]].ReinterpretCast<float>(); };
  Add(at(2), at(0), at(1), 64, 64, {1, uint8_t(given[3]), 1, 8, uint8_t(given[4]), 8});
}

// One instruction, on so many floats of buffers that do not conflict.
SAMPLE(one) {
  checked::port = *port;
  TPipe pipe;
  const auto mask = WholeBuffer(pipe);
  const auto a = mask[0x8000].ReinterpretCast<float>(), b = a[8256], c = a[16384];
  const int32_t n = given[1];
  if (given[0] == 0) Muls(c, a, 2.0f, n);
  if (given[0] == 1) Exp(c, a, n);
  if (given[0] == 2) Div(c, a, a[8192], n);
  if (given[0] == 3) FusedMulAdd(c, a, b, n);
  if (given[0] == 4) FusedMulAdd(a, a, b, n);
  if (given[0] == 5) Select(c, mask, a, b, SELMODE::VSEL_TENSOR_TENSOR_MODE, n);
}
