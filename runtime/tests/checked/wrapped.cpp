// Programs that go through the wrappers as a card's text does, for test_model.py and
// test_semantics.py. None has a barrier of its own.
#include "npu_ops/checked/run.h"
#include "npu_ops/pipeline/ordered.h"
#define CompareScalar OrderedCompareScalar
#include "npu_ops/masks.h"

using namespace AscendC;

namespace {

constexpr int kCount = 128, kLanes = 4160;

struct Addresses {
  float *input, *output;
};

template <void (*kBody)(LocalTensor<float>, LocalTensor<float>, LocalTensor<uint8_t>)>
void Entry(Addresses addresses) {
  TPipe pipe;
  TBuf<> values, lanes, mask;
  pipe.InitBuffer(values, 4 * kCount);
  pipe.InitBuffer(lanes, 4 * kLanes);
  pipe.InitBuffer(mask, npu_ops::MaskBytes(kLanes));
  GlobalTensor<float> input, output;
  input.SetGlobalBuffer(addresses.input);
  output.SetGlobalBuffer(addresses.output);
  DataCopy(values.Get<float>(), input, kCount);
  PipeBarrier<PIPE_ALL>();
  kBody(values.Get<float>(), lanes.Get<float>(), mask.Get<uint8_t>());
  PipeBarrier<PIPE_ALL>();
  DataCopy(output, values.Get<float>(), kCount);
}

}  // namespace

#define PROGRAM(name)                                                                      \
  static void Body_##name(LocalTensor<float>, LocalTensor<float>, LocalTensor<uint8_t>);   \
  extern "C" const char* name(const NpuOpsRun* run) {                                      \
    return npu_ops::checked::RunEntry<Entry<Body_##name>>(run, Entry<Body_##name>);        \
  }                                                                                        \
  static void Body_##name(LocalTensor<float> x, [[maybe_unused]] LocalTensor<float> lanes, \
                          [[maybe_unused]] LocalTensor<uint8_t> mask)

// Each instruction on a block of its own.
PROGRAM(keeps_subnormals) {
  OrderedDiv(x, x, x[64], 8, 1, BinaryRepeatParams());
  OrderedSqrt(x[8], x[8], 8);
  OrderedLn(x[16], x[16], 8);
  OrderedExp(x[24], x[24], 8);
}

// Fills the output with whether all lanes are set, when the one that the input names is not.
PROGRAM(tests_all) {
  uint64_t lane[2] = {uint64_t{1} << int(x.GetValue(0)) % 64, 0};
  const int repeat = x.GetValue(0) / 64, count = x.GetValue(1);
  PipeBarrier<PIPE_ALL>();
  OrderedDuplicate(lanes, 1.0f, kLanes);
  OrderedDuplicate(lanes[64 * repeat], 0.0f, lane, 1, 1, 8);
  CompareScalar(mask, lanes, 0.0f, CMPMODE::GT, kLanes);
  OrderedSelect(lanes, mask, lanes, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, kLanes);
  OrderedDuplicate(x, float(npu_ops::All(mask, count)), kCount);
}

extern "C" void only_all(const NpuOpsPort* port, const int64_t* count) {
  checked::port = *port;
  TPipe pipe;
  TBuf<> mask;
  pipe.InitBuffer(mask, npu_ops::MaskBytes(*count));
  npu_ops::All(mask.Get<uint8_t>(), *count);
}
