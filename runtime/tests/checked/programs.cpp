// Small Ascend C programs for test_rules.py and test_semantics.py. One that is wrong on purpose
// names the rule in a comment on the line that breaks it.
#include "kernel_operator.h"
#include "npu_ops/checked/run.h"

using namespace AscendC;

namespace {

constexpr int kCount = 128;  // floats in the input and in the output
constexpr uint32_t kBytes = 4 * kCount;
constexpr DataCopyExtParams kWhole{1, kBytes, 0, 0, 0};
constexpr auto kTensors = SELMODE::VSEL_TENSOR_TENSOR_MODE;

struct Addresses {
  float *input, *output;
};

// Two queues and three spare tensors, with the usual way in and out.
struct Core {
  explicit Core(Addresses addresses) {
    input.SetGlobalBuffer(addresses.input);
    output.SetGlobalBuffer(addresses.output);
    pipe.InitBuffer(in, 1, kBytes);
    pipe.InitBuffer(out, 2, kBytes);
    a = Spare<float>();
    b = Spare<float>();
    mask = Spare<uint8_t>();
  }

  template <typename T>
  LocalTensor<T> Spare() {
    TBuf<> buffer;
    pipe.InitBuffer(buffer, kBytes);
    return buffer.Get<T>();
  }

  // Leaves the input in `a`.
  void Load() {
    LocalTensor<float> x = in.AllocTensor<float>();
    DataCopyPad(x, input, kWhole, {});
    in.EnQue(x);
    x = in.DeQue<float>();
    Muls(a, x, 1.0f, kCount);
    in.FreeTensor(x);
    PipeBarrier<PIPE_V>();
  }

  // Makes `a` ready for a copy out.
  void Publish() {
    SetFlag<HardEvent::V_MTE3>(7);
    WaitFlag<HardEvent::V_MTE3>(7);
  }

  void Store() {
    Publish();
    DataCopyPad(output, a, kWhole);
  }

  void Choose(float otherwise) {
    PipeBarrier<PIPE_V>();
    Select(a, mask, a, otherwise, SELMODE::VSEL_TENSOR_SCALAR_MODE, kCount);
  }

  TPipe pipe;
  TQue<TPosition::VECIN, 1> in;
  TQue<TPosition::VECOUT, 1> out;
  GlobalTensor<float> input, output;
  LocalTensor<float> a, b;
  LocalTensor<uint8_t> mask;
};

template <typename T>
LocalTensor<T> As(const LocalTensor<float>& tensor) {
  return tensor.ReinterpretCast<T>();
}

template <void (*kBody)(Core&)>
void Entry(Addresses addresses) {
  Core core(addresses);
  core.Load();
  kBody(core);
}

}  // namespace

#define PROGRAM(name)                                                               \
  static void Body_##name(Core&);                                                   \
  extern "C" const char* name(const NpuOpsRun* run) {                               \
    return npu_ops::checked::RunEntry<Entry<Body_##name>>(run, Entry<Body_##name>); \
  }                                                                                 \
  static void Body_##name(Core& c)

// clang-format off
PROGRAM(copies) { c.Store(); }

PROGRAM(fills_ub_exactly) {
  TBuf<> buffer;
  c.pipe.InitBuffer(buffer, 184 * 1024 - 6 * kBytes);
  c.Store();
}
PROGRAM(overfills_ub) {
  TBuf<> buffer;
  c.pipe.InitBuffer(buffer, 184 * 1024 - 6 * kBytes + 1);  // ub-budget
}
PROGRAM(takes_65_buffers) {
  TBuf<> buffer;
  for (int i = 6; i < 65; ++i) c.pipe.InitBuffer(buffer, 32);  // ub-budget
}
PROGRAM(takes_9_queue_buffers) {
  TQue<TPosition::VECIN, 1> queue;
  c.pipe.InitBuffer(queue, 8, 32);  // ub-budget
}

PROGRAM(adds_off_a_block) { Add(c.b, c.a, c.a[4], 8); }  // alignment
PROGRAM(copies_off_a_block) { DataCopyPad(c.b[1], c.input, {1, 4, 0, 0, 0}, {}); }  // alignment
PROGRAM(gathers_from_within_an_element) { Gather(c.b, c.a, c.Spare<uint32_t>(), 2, 8); }  // alignment

PROGRAM(overlaps_in_part) { Add(c.a, c.a, c.a[8], 64); }  // overlap
PROGRAM(widens_in_place) { Cast(c.a, As<half>(c.a), RoundMode::CAST_NONE, 64); }  // overlap
PROGRAM(gathers_in_place) { Gather(c.a, c.a, As<uint32_t>(c.b), 0, 8); }  // overlap
PROGRAM(compares_in_place) { Compare(As<uint8_t>(c.a), c.a, c.a, CMPMODE::EQ, 64); }  // overlap

PROGRAM(repeats_overlap_in_part) { Add(c.a, c.a, c.a[8], 64, 1, {}); }  // overlap
PROGRAM(reads_an_earlier_repeat) { Adds(c.a[8], c.a, 1.0f, 8, 2, {1, 1, 1, 1}); }  // overlap
PROGRAM(sums_into_the_first_source) { Add(c.a, c.a, c.b, 8, 2, {1, 1, 1, 0, 0, 1}); }  // overlap
PROGRAM(reduces_in_place) { BlockReduceMin(c.a, c.a, 1, 64, 1, 1, 8); }  // overlap
PROGRAM(spreads_in_place) { Brcb(c.a, c.a, 1, {}); }  // overlap

PROGRAM(reduces_no_lanes) { BlockReduceSum(c.b, c.a, 1, uint64_t{0}, 1, 1, 8); }  // parameter-range
PROGRAM(masks_65_floats) { Abs(c.a, c.a, 65, 1, {}); }  // parameter-range
PROGRAM(spreads_onto_one_block) { Brcb(c.b, c.a, 1, {0, 8}); }  // parameter-range
PROGRAM(repeats_256_times) {
  uint64_t mask[2] = {1, 0};
  Duplicate(c.a, 0.0f, mask, 256, 1, 0);  // parameter-range
}
PROGRAM(masks_lane_64) {
  uint64_t mask[2] = {1, 1};
  Duplicate(c.a, 0.0f, mask, 1, 1, 8);  // parameter-range
}
PROGRAM(copies_4096_rows) { DataCopyPad(c.b, c.input, {4096, 4, 0, 0, 0}, {}); }  // parameter-range
PROGRAM(copies_half_an_element) { DataCopyPad(c.b, c.input, {1, 6, 0, 0, 0}, {}); }  // parameter-range
PROGRAM(pads_too_far) { DataCopyPad(c.b, c.input, {1, 4, 0, 0, 0}, {true, 0, 9, 0}); }  // parameter-range
PROGRAM(shifts_too_far) { ShiftLeft(As<int32_t>(c.a), As<int32_t>(c.a), 33, 8); }  // parameter-range
PROGRAM(counts_backwards) { Abs(c.a, c.a, -1); }  // parameter-range
PROGRAM(gathers_256_repeats) { Gather(c.b, c.a, As<uint32_t>(c.b), 0, 256 * 64); }  // parameter-range
PROGRAM(selects_in_the_wrong_mode) { Select(c.a, c.mask, c.a, 0.0f, kTensors, 64); }  // parameter-range
PROGRAM(uses_event_8) { SetFlag<HardEvent::V_MTE3>(8); }  // parameter-range

PROGRAM(adds_bfloat16) { Add(As<bfloat16_t>(c.a), As<bfloat16_t>(c.a), As<bfloat16_t>(c.a), 8); }  // dtype
PROGRAM(adds_doubles) { Adds(As<double>(c.a), As<double>(c.a), 1.0, 8); }  // dtype
PROGRAM(masks_32_bit_lanes) { And(As<int32_t>(c.a), As<int32_t>(c.a), As<int32_t>(c.a), 8); }  // dtype
PROGRAM(duplicates_bytes) { Duplicate(c.mask, uint8_t{1}, 32); }  // dtype
PROGRAM(orders_integers) { CompareScalar(c.mask, As<int32_t>(c.a), 0, CMPMODE::LT, 64); }  // dtype
PROGRAM(compares_into_words) { Compare(As<uint32_t>(c.b), c.a, c.a, CMPMODE::EQ, 64); }  // dtype
PROGRAM(copies_bools) { DataCopyPad(As<bool>(c.b), GlobalTensor<bool>(), kWhole, {}); }  // dtype

PROGRAM(casts_int8_to_float) { Cast(c.b, As<int8_t>(c.a), RoundMode::CAST_NONE, 8); }  // cast
PROGRAM(narrows_unrounded) { Cast(As<bfloat16_t>(c.b), c.a, RoundMode::CAST_NONE, 8); }  // cast
PROGRAM(casts_int64_unrounded) { Cast(c.b, As<int64_t>(c.a), RoundMode::CAST_NONE, 8); }  // cast

PROGRAM(adds_past_a_tensor) { Adds(c.a, c.a, 1.0f, kCount + 1); }  // out-of-bounds
PROGRAM(strides_past_a_tensor) { Abs(c.b, c.a, 64, 2, {1, 1, 8, 9}); }  // out-of-bounds
PROGRAM(gets_past_a_tensor) { c.a.GetValue(kCount); }  // out-of-bounds
PROGRAM(copies_past_a_tensor) { DataCopyPad(c.b, c.input, {17, 4, 0, 0, 0}, {}); }  // out-of-bounds
PROGRAM(reads_past_the_input) { DataCopyPad(c.b, c.input[1], kWhole, {}); }  // out-of-bounds
PROGRAM(writes_past_the_output) {
  c.Publish();
  DataCopyPad(c.output[1], c.a, kWhole);  // out-of-bounds
}
PROGRAM(gathers_past_a_tensor) {
  Duplicate(As<uint32_t>(c.b), kBytes, 8);
  PipeBarrier<PIPE_V>();
  Gather(c.Spare<float>(), c.a, As<uint32_t>(c.b), 0, 8);  // out-of-bounds
}

PROGRAM(gathers_from_a_short_view) {
  Duplicate(As<uint32_t>(c.b), 0u, kCount);
  PipeBarrier<PIPE_V>();
  c.a.SetSize(72);
  Gather(c.Spare<float>(), c.a, As<uint32_t>(c.b), 0, kCount);
  c.a.SetSize(71);
  Gather(c.Spare<float>(), c.a, As<uint32_t>(c.b), 0, 64);
  Gather(c.Spare<float>(), c.a, As<uint32_t>(c.b), 0, 65);  // gather-source
}

PROGRAM(shares_a_float_between_cores) {
  c.Publish();
  const int core = GetBlockIdx();
  DataCopyPad(c.output[64 * core], c.a, {1, core == 0 ? 260u : 256u, 0, 0, 0});  // write-race on core 1
}

PROGRAM(drops_a_tail) {
  c.Publish();
  DataCopyPad(c.output[127], c.a, {1, 4, 0, 0, 0});
  DataCopy(c.output, c.a, 127);  // unwritten-output
}

PROGRAM(stores_a_new_tensor) {
  c.Publish();
  DataCopyPad(c.output, c.b, kWhole);  // uninitialised
}
PROGRAM(stores_arithmetic_on_garbage) {
  Duplicate(c.b, 0.0f, kCount - 1);
  PipeBarrier<PIPE_V>();
  Mul(c.a, c.a, c.b, kCount);
  c.Publish();
  DataCopyPad(c.output, c.a, kWhole);  // uninitialised
}
PROGRAM(stores_a_cast_of_garbage) {
  Cast(c.a, As<half>(c.b), RoundMode::CAST_NONE, 1);
  c.Publish();
  DataCopyPad(c.output, c.a, kWhole);  // uninitialised
}
PROGRAM(stores_padding) {
  PipeBarrier<PIPE_ALL>();
  DataCopyPad(c.a, c.input, {1, kBytes - 4, 0, 0, 0}, {});
  PipeBarrier<PIPE_ALL>();
  DataCopyPad(c.output, c.a, kWhole);  // uninitialised
}
PROGRAM(selects_by_a_dropped_tail) {
  Compare(c.mask, c.a, c.a, CMPMODE::EQ, kCount - 1);
  c.Choose(0);
  c.Publish();
  DataCopyPad(c.output, c.a, {1, 260, 0, 0, 0});  // uninitialised
}
PROGRAM(selects_by_a_stale_tail) {
  Compare(c.mask, c.a, c.a, CMPMODE::EQ, kCount);
  PipeBarrier<PIPE_V>();
  CompareScalar(c.mask, c.a, 0.0f, CMPMODE::EQ, kCount - 8);
  c.Choose(0);
  c.Publish();
  DataCopyPad(c.output, c.a, kWhole);  // uninitialised
}
PROGRAM(gets_a_new_float) { c.b.GetValue(0); }  // uninitialised
PROGRAM(stores_what_a_queue_held_before) {
  LocalTensor<float> x = c.in.AllocTensor<float>();
  PipeBarrier<PIPE_ALL>();
  DataCopyPad(c.output, x, kWhole);  // uninitialised
}
PROGRAM(gathers_by_garbage) { Gather(c.Spare<float>(), c.a, As<uint32_t>(c.b), 0, 8); }  // uninitialised

PROGRAM(dequeues_nothing) { c.in.DeQue<float>(); }  // queue
PROGRAM(allocates_too_many) {
  c.in.AllocTensor<float>();
  c.in.AllocTensor<float>();  // queue
}
PROGRAM(overfills_a_queue) {
  c.out.EnQue(c.out.AllocTensor<float>());
  c.out.EnQue(c.out.AllocTensor<float>());  // queue
}
PROGRAM(enqueues_a_stranger) { c.out.EnQue(c.in.AllocTensor<float>()); }  // queue
PROGRAM(frees_twice) {
  LocalTensor<float> x = c.out.AllocTensor<float>();
  c.out.FreeTensor(x);
  c.out.FreeTensor(x);  // queue
}
PROGRAM(writes_after_enqueueing) {
  LocalTensor<float> x = c.out.AllocTensor<float>();
  c.out.EnQue(x);
  Abs(x, c.a, 8);  // queue
}
PROGRAM(skips_init_buffer) { TQue<TPosition::VECIN, 1>().AllocTensor<float>(); (void)c; }  // queue
PROGRAM(opens_two_pipes) { TPipe second; (void)c; }  // queue

PROGRAM(leaks) { c.in.AllocTensor<float>(); }  // leak

PROGRAM(computes_before_the_copy_in) {
  DataCopyPad(c.b, c.input, kWhole, {});
  Abs(c.a, c.b, kCount);  // missing-sync
}
PROGRAM(copies_out_before_computing) { DataCopyPad(c.output, c.a, kWhole); }  // missing-sync
PROGRAM(overwrites_during_the_copy_out) {
  c.Store();
  Abs(c.a, c.a, kCount);  // missing-sync
}
PROGRAM(copies_in_while_computing) {
  Abs(c.b, c.a, kCount);
  DataCopyPad(c.a, c.input, kWhole, {});  // missing-sync
}
PROGRAM(sets_the_flag_too_early) {
  SetFlag<HardEvent::MTE2_V>(0);
  DataCopyPad(c.b, c.input, kWhole, {});
  WaitFlag<HardEvent::MTE2_V>(0);
  Abs(c.a, c.b, kCount);  // missing-sync
}
PROGRAM(copies_in_twice) {
  DataCopyPad(c.b, c.input, kWhole, {});
  DataCopyPad(c.b, c.input, kWhole, {});  // missing-sync
}
PROGRAM(copies_out_twice) {
  c.Store();
  DataCopyPad(c.output, c.a, kWhole);  // missing-sync
}
PROGRAM(copies_out_twice_with_a_barrier) {
  c.Store();
  PipeBarrier<PIPE_MTE3>();
  DataCopyPad(c.output, c.a, kWhole);
}
PROGRAM(gets_before_computing) { c.a.GetValue(0); }  // missing-sync
PROGRAM(overwrites_what_it_got) {
  SetFlag<HardEvent::V_S>(0);
  WaitFlag<HardEvent::V_S>(0);
  Duplicate(c.a, c.a.GetValue(5), kCount);  // missing-sync
}
PROGRAM(chains_after_a_scalar_select) {
  Duplicate(As<int32_t>(c.b), -1, 8);
  Select(c.a, As<uint8_t>(c.b), c.a, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, kCount);
  Abs(c.a, c.a, kCount);  // missing-sync
}
PROGRAM(chains_vectors_without_a_barrier) {
  Abs(c.b, c.a, kCount);
  Abs(c.b, c.b, kCount);  // missing-sync
}

PROGRAM(waits_for_nothing) { WaitFlag<HardEvent::MTE3_V>(0); (void)c; }  // unmatched-sync
PROGRAM(sets_a_flag_twice) {
  SetFlag<HardEvent::MTE3_V>(c.pipe.FetchEventID(HardEvent::MTE3_V));
  SetFlag<HardEvent::MTE3_V>(c.pipe.FetchEventID(HardEvent::MTE3_V));  // unmatched-sync
}
PROGRAM(takes_the_event_of_a_queue) { SetFlag<HardEvent::V_MTE2>(0); (void)c; }  // unmatched-sync
PROGRAM(never_waits) { SetFlag<HardEvent::MTE3_V>(0); (void)c; }  // unmatched-sync

// The rest are right, and show what an instruction gives. The input's halves are the two operands.
PROGRAM(maximum) { Max(c.a, c.a, c.a[64], 64); c.Store(); }
PROGRAM(minimum) { Min(c.a, c.a, c.a[64], 64); c.Store(); }
PROGRAM(keeps_what_is_not_one) { CompareScalar(c.mask, c.a, 1.0f, CMPMODE::NE, kCount); c.Choose(-1); c.Store(); }
PROGRAM(selects_round_garbage) {
  Compare(c.mask, c.a, c.a, CMPMODE::EQ, kCount);
  PipeBarrier<PIPE_V>();
  Select(c.a, c.mask, c.a, c.b, kTensors, kCount);
  c.Store();
}
PROGRAM(reuses_one_mask) {
  CompareScalar(c.mask, c.a, 3.0f, CMPMODE::LT, 64);
  Duplicate(c.b, -1.0f, kCount);
  PipeBarrier<PIPE_V>();
  Select(c.a, c.mask, c.a, c.b, SELMODE::VSEL_CMPMASK_SPR, kCount);
  c.Store();
}
PROGRAM(chains_round_a_select) {
  Compare(c.mask, c.a, c.a, CMPMODE::EQ, kCount);
  Select(c.a, c.mask, c.a, c.a, kTensors, kCount);
  Abs(c.a, c.a, kCount);
  c.Store();
}
PROGRAM(fills_with_the_sixth) {
  SetFlag<HardEvent::V_S>(0);
  WaitFlag<HardEvent::V_S>(0);
  const float sixth = c.a.GetValue(5);
  SetFlag<HardEvent::S_V>(0);
  WaitFlag<HardEvent::S_V>(0);
  Duplicate(c.a, sixth, 60, 2, 1, 8);
  c.Store();
}
PROGRAM(adds_a_column) {
  Brcb(c.b, c.a[64], 1, {1, 8});
  PipeBarrier<PIPE_V>();
  Add(c.a, c.a, c.b, 16, 8, {1, 1, 0, 2, 2, 1});
  c.Store();
}
PROGRAM(adds_a_row) {
  Adds(c.b, c.a, 0.0f, kCount);
  PipeBarrier<PIPE_V>();
  Sub(c.a, c.a, c.b, 13, 8, {1, 1, 1, 2, 2, 0});
  c.Store();
}
PROGRAM(folds_each_row) { Add(c.a, c.a, c.a[8], 8, 8, {1, 1, 1, 2, 2, 2}); c.Store(); }
PROGRAM(sums_the_rows) { Add(c.a, c.a[16], c.a, 16, 7, {1, 1, 1, 0, 2, 0}); c.Store(); }
PROGRAM(takes_the_largest_of_some_lanes) {
  Duplicate(c.b, 7.0f, kCount);
  PipeBarrier<PIPE_V>();
  BlockReduceMax(c.b, c.a, 2, 11, 1, 1, 8);
  PipeBarrier<PIPE_V>();
  Muls(c.a, c.b, 1.0f, kCount);
  c.Store();
}
PROGRAM(negates_odd_lanes_of_even_blocks) {
  uint64_t odd[2] = {0xaaaaaaaaaaaaaaaa, 0};
  Muls(c.a, c.a, -1.0f, odd, 1, {2, 2, 8, 8});
  c.Store();
}
PROGRAM(divides) { Div(c.a, c.a, c.a[64], 64); c.Store(); }
PROGRAM(pads_rows) {
  PipeBarrier<PIPE_ALL>();
  DataCopyPad(c.a, c.input, {2, 8, 4, 1, 0}, {true, 1, 2, -1.0f});
  PipeBarrier<PIPE_ALL>();
  c.Store();
}
// clang-format on
