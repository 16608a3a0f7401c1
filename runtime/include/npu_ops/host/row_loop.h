// The host's loops for a row kernel. Each pass of host/passes.h is one function, with its stages,
// reductions, loads and stores inlined. The runtime calls it on one tile after another.
//
// One function serves both ways to lay a tile out. A group is what shares a block of running
// totals, and a step is one block of it:
//
//                        a group                       a step
//   lanes along a row    one line, which is one row    the line's next block
//   lanes across rows    one block of rows             the same block in the next line
#ifndef NPU_OPS_HOST_ROW_LOOP_H_
#define NPU_OPS_HOST_ROW_LOOP_H_

#include <utility>

#include "npu_ops/abi.h"
#include "npu_ops/host/combine.h"
#include "npu_ops/host/passes.h"

#define NPU_OPS_EACH(index) [&](auto index) __attribute__((always_inline))

namespace npu_ops::host {
inline namespace NPU_OPS_HOST_ISA {

// Calls `visit` with the number of each bit that is set, as a constant.
template <uint64_t Bits, typename Visit>
NPU_OPS_INLINE void ForEachBit([[maybe_unused]] const Visit& visit) {
  if constexpr (Bits != 0) {
    visit(std::integral_constant<int, __builtin_ctzll(Bits)>{});
    ForEachBit<Bits&(Bits - 1)>(visit);
  }
}

template <int Index, typename First, typename... Rest>
constexpr auto ActionAt(ActionList<First, Rest...>) {
  if constexpr (Index == 0) {
    return First{};
  } else {
    return ActionAt<Index - 1>(ActionList<Rest...>{});
  }
}

template <typename Action>
inline constexpr bool kIsCheap = false;
template <typename Stage, int... Wires>
inline constexpr bool kIsCheap<Apply<Stage, Wires...>> = Stage::kCheap;
template <int Wire>
inline constexpr bool kIsCheap<Deviations<Wire>> = true;

template <typename... Actions>
constexpr uint64_t CheapAmong(ActionList<Actions...>) {
  uint64_t cheap = 0;
  int index = 0;
  ((cheap |= uint64_t{kIsCheap<Actions>} << index++), ...);
  return cheap;
}

template <typename Kernel, NpuOpsDType ResultType>
class RowLoop {
  using T = Compute<ResultType>;
  using V = simd::Vec<T>;

  static constexpr const Wiring& kWires = kWiring<Kernel>;
  static constexpr Passes kPlan = PlanPasses(kWires, CheapAmong(typename Kernel::Actions{}));
  static constexpr uint64_t kElementInputs = (Bit(Kernel::kInputs) - 1) & ~kWires.row_wires;
  static constexpr int kCount = kBlockLanes<T>, kHeld = __builtin_popcountll(kPlan.held);
  static constexpr bool kHalf = ResultType == NPU_OPS_FLOAT16 || ResultType == NPU_OPS_BFLOAT16;
  // The running totals are of the compute type, so they join the float64 ones after so many steps.
  static constexpr int kMostSteps = 64;

  using Wires = Block[kWires.wire_count];

  // What is the same for a whole launch.
  struct Settings {
    T attributes[Kernel::kAttributes + 1];
    bool stores_wide;

    NPU_OPS_INLINE explicit Settings(const NpuOpsRowSpan& tile) : stores_wide(tile.stores_wide) {
      ForEachBit<Bit(Kernel::kAttributes) - 1>(
          NPU_OPS_EACH(i) { attributes[i] = tile.span.attributes[i]; });
    }
  };

  struct Cursor {
    char* at;
    int64_t step;  // in bytes
    int size;      // of an element, or 0 for an input whose one value stands for a whole line
    bool streams, adds;
  };

  static NPU_OPS_INLINE Cursor Start(const NpuOpsRowSpan& tile, const NpuOpsSpanOperand& operand,
                                     bool is_output, int64_t group) {
    const int size = operand.repeats && !is_output          ? 0
                     : kHalf && operand.dtype == ResultType ? 2
                                                            : sizeof(T);
    const int64_t block = size * kCount;
    char* const at =
        static_cast<char*>(operand.data) + group * (tile.across ? block : operand.pitch);
    const int64_t step = tile.across ? operand.pitch : block;
    const bool aligned = (reinterpret_cast<uintptr_t>(at) | step) % simd::kBytes == 0;
    return {at, step, size, tile.span.streaming && aligned, operand.repeats != 0};
  }

  static NPU_OPS_INLINE void Read(Block& block, const Cursor& from) {
    if (kHalf && NPU_OPS_LIKELY(from.size == 2)) {
      WidenBlock<ResultType>(block, from.at);
    } else if (NPU_OPS_LIKELY(from.size != 0)) {
      LoadBlock(block, from.at);
    } else {
      Fill(block, simd::Load<T>(from.at));
    }
  }

  static NPU_OPS_INLINE void Write(const Block& block, const Cursor& to) {
    if (kHalf && NPU_OPS_LIKELY(to.size == 2)) {
      NarrowBlock<ResultType>(to.at, block, to.streams);
    } else if (!to.adds) {
      StoreBlock(to.at, block, to.streams);
    } else {
      AddBlock<T>(to.at, block);
    }
  }

  // Where a wire that is per row begins, among the values or the totals.
  static NPU_OPS_INLINE int64_t Place(const NpuOpsRowSpan& tile, int wire) {
    return __builtin_popcountll(kWires.row_wires & (Bit(wire) - 1)) * tile.wire_pitch;
  }

  static constexpr int HeldSlot(int wire) {
    return __builtin_popcountll(kPlan.held & (Bit(wire) - 1));
  }

  // The errors of the short form are too small for a half result, and average out in a sum.
  static NPU_OPS_INLINE void Exponentials(Block& terms, const Block& x, const Block& shift,
                                          bool stores_wide) {
    const auto take = [&](auto exponential) __attribute__((always_inline)) {
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v)
        terms[v] = (simd::Register)exponential((V)x[v] - (V)shift[v]);
    };
    if constexpr (sizeof(T) == 4 && simd::kHasShortExp) {
      if (kPlan.element_outputs == 0 || !stores_wide)
        return take(NPU_OPS_EACH(d) { return simd::ShortExp(d); });
    }
    take(NPU_OPS_EACH(d) { return simd::Exp<true>(d); });
  }

  template <int Index>
  static NPU_OPS_INLINE void RunAction(Wires& wires, const Settings& settings) {
    constexpr NpuOpsAction kAction = kWires.actions[Index];
    constexpr int kFirst = kAction.first_result;
    [[maybe_unused]] constexpr int kSource = kAction.sources[0];
    if constexpr (kAction.kind == NPU_OPS_SUM_EXPONENTIALS) {
      Exponentials(wires[kFirst + 2], wires[kSource], wires[kFirst], settings.stores_wide);
    } else if constexpr (kAction.kind == NPU_OPS_DEVIATIONS) {
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        wires[kFirst + 2][v] = (simd::Register)((V)wires[kSource][v] - (V)wires[kFirst][v]);
      }
    } else {
      using Stage =
          typename ActionTraits<decltype(ActionAt<Index>(typename Kernel::Actions{}))>::Stage;
      Tile<T> tile;
      ForEachBit<Bit(Stage::kInputs) - 1>(NPU_OPS_EACH(i) {
        constexpr int kWire = kWires.actions[Index].sources[i];
        tile.input[i] = {wires[kWire]};
      });
      ForEachBit<Bit(Stage::kOutputs) - 1>(
          NPU_OPS_EACH(i) { tile.output[i] = {wires[kFirst + i]}; });
      ForEachBit<Bit(Kernel::kAttributes) - 1>(
          NPU_OPS_EACH(i) { tile.attribute[i] = settings.attributes[i]; });
      tile.count = kCount;
      tile.wanted = Bit(Stage::kOutputs) - 1;
      tile.result_type = ResultType;
      Stage::Compute(tile);
    }
  }

  template <int Level>
  static void RunRowStages(const NpuOpsRowSpan* tile) {
    const Settings settings(*tile);
    const int64_t rows = tile->across ? tile->span.count : tile->span.rows;
    for (int64_t row = 0; row < rows; row += kCount) {
      T* const values = static_cast<T*>(tile->values) + row;
      Wires wires;
      ForEachBit<kPlan.row_actions[Level]>(NPU_OPS_EACH(a) {
        constexpr NpuOpsAction kAction = kWires.actions[a];
        ForEachBit<ReadBy(kAction)>(
            NPU_OPS_EACH(w) { LoadBlock(wires[w], values + Place(*tile, w)); });
        RunAction<a>(wires, settings);
        ForEachBit<ComputedBy(kAction, 0)>(
            NPU_OPS_EACH(w) { StoreBlock(values + Place(*tile, w), wires[w]); });
      });
    }
  }

  // One group of pass P. Its members live in registers, as far as there are enough.
  template <int P>
  struct Group {
    static constexpr Pass kPass = kPlan.passes[P];
    static constexpr uint64_t kReads = kPass.new_reads | kPass.old_reads;
    static constexpr uint64_t kOutputs = P + 1 == kPlan.count ? kPlan.element_outputs : 0;

    template <int Wire>
    using Reduction = Combining<kPlan.totals[Wire].kind, T>;

    Cursor inputs[Kernel::kInputs], outputs[Kernel::kOutputs];
    int64_t ahead[Kernel::kInputs];
    Wires wires, totals;
    Block position;
    T position_step;
    Block* held;
    bool reads_held, writes_held;

    NPU_OPS_INLINE Group(const NpuOpsRowSpan& tile, int64_t group, int64_t steps)
        : position_step(tile.across ? 1 : kCount),
          held(static_cast<Block*>(tile.held) + group * steps * kHeld),
          reads_held(tile.reads_held),
          writes_held(tile.writes_held) {
      ForEachBit<kElementInputs>(NPU_OPS_EACH(i) {
        inputs[i] = Start(tile, tile.span.inputs[i], false, group);
        ahead[i] = tile.span.ahead[i];
      });
      ForEachBit<kOutputs>(
          NPU_OPS_EACH(i) { outputs[i] = Start(tile, tile.span.outputs[i], true, group); });
      ForEachBit<kReads & kWires.row_wires>(NPU_OPS_EACH(w) {
        const T* const values = static_cast<const T*>(tile.values) + Place(tile, w);
        tile.across ? LoadBlock(wires[w], values + group * kCount) : Fill(wires[w], values[group]);
      });
      NPU_OPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        position[v] = (simd::Register)(T(tile.position) + (tile.across ? V{} : Lanes(v)));
      }
    }

    static NPU_OPS_INLINE V Lanes(int vector) {
      return simd::LaneNumbers<T>() + T(vector * simd::kLanes<T>);
    }

    NPU_OPS_INLINE void ClearTotals() {
      ForEachBit<kPass.totals>(NPU_OPS_EACH(w) { Fill(totals[w], Reduction<w>::kIdentity); });
    }

    NPU_OPS_INLINE void HandOverTotals(const NpuOpsRowSpan& tile, int64_t group) {
      ForEachBit<kPass.totals>(NPU_OPS_EACH(w) {
        double* const to = tile.totals + Place(tile, w);
        tile.across ? Reduction<w>::IntoEach(to + group * kCount, totals[w])
                    : Reduction<w>::IntoOne(to[group], totals[w]);
      });
    }

    NPU_OPS_INLINE void Step(const Settings& settings) {
      const auto read = NPU_OPS_EACH(i) { Read(wires[i], inputs[i]); };
      const auto run = NPU_OPS_EACH(a) { RunAction<a>(wires, settings); };
      ForEachBit<kElementInputs>(NPU_OPS_EACH(i) {
        if (ahead[i] == 0) return;
        Prefetch<sizeof(Block) / 2, false, 2>(inputs[i].at, ahead[i]);
        if (inputs[i].size == 2 || sizeof(Block) <= 64) return;
        Prefetch<sizeof(Block) / 2, false, 2>(inputs[i].at, ahead[i] + sizeof(Block) / 2);
      });
      ForEachBit<kReads & kPlan.positions>(NPU_OPS_EACH(w) { LoadBlock(wires[w], position); });
      ForEachBit<kPass.new_reads & kElementInputs>(read);
      if (NPU_OPS_LIKELY(reads_held)) {
        ForEachBit<kPass.loads>(NPU_OPS_EACH(w) { LoadBlock(wires[w], held[HeldSlot(w)]); });
      } else {
        ForEachBit<kPass.old_reads & ~kPass.new_reads & kElementInputs>(read);
        ForEachBit<kPass.old_actions>(run);
      }
      ForEachBit<kPass.new_actions>(run);
      if (NPU_OPS_LIKELY(writes_held)) {
        ForEachBit<kPass.keeps>(NPU_OPS_EACH(w) { StoreBlock(held[HeldSlot(w)], wires[w]); });
      }
      ForEachBit<kPass.totals>(NPU_OPS_EACH(w) {
        constexpr int kSource = kPlan.totals[w].source;
        if constexpr (kPlan.totals[w].squares) {
          Reduction<w>::Squares(totals[w], wires[kSource]);
        } else {
          Reduction<w>::Blocks(totals[w], wires[kSource]);
        }
      });
      ForEachBit<kOutputs>(NPU_OPS_EACH(i) {
        constexpr int kSource = kPlan.stored[i];
        Write(wires[kSource], outputs[i]);
        outputs[i].at += outputs[i].step;
      });
      ForEachBit<kElementInputs>(NPU_OPS_EACH(i) { inputs[i].at += inputs[i].step; });
      held += kHeld;
      NPU_OPS_UNROLL
      for (auto& lanes : position) lanes = (simd::Register)((V)lanes + position_step);
    }
  };

  // A step with fewer lanes than a block runs the same instructions, on padded copies.
  template <int P>
  struct Padding {
    using G = Group<P>;

    Block inputs[Kernel::kInputs], outputs[Kernel::kOutputs];
    char *sources[Kernel::kInputs], *targets[Kernel::kOutputs];
    bool streams[Kernel::kOutputs];
    Wires totals;

    NPU_OPS_INLINE void Enter(G& group, int lanes) {
      ForEachBit<G::kReads & kElementInputs>(NPU_OPS_EACH(i) {
        Cursor& from = group.inputs[i];
        sources[i] = from.at;
        // The runtime leaves out an input that only held wires come from.
        if (from.size == 0 || (group.reads_held && (G::kPass.new_reads & Bit(i)) == 0)) return;
        simd::LoadPart(inputs[i], from.at, lanes * from.size, 0x3f);  // ordinary in every dtype
        from.at = reinterpret_cast<char*>(inputs[i]);
      });
      ForEachBit<G::kOutputs>(NPU_OPS_EACH(i) {
        Cursor& to = group.outputs[i];
        targets[i] = to.at;
        streams[i] = std::exchange(to.streams, false);
        if (!to.adds) to.at = reinterpret_cast<char*>(outputs[i]);  // sums have whole blocks
      });
      ForEachBit<G::kPass.totals>(NPU_OPS_EACH(w) { StoreBlock(totals[w], group.totals[w]); });
    }

    NPU_OPS_INLINE void Leave(G& group, int lanes) {
      ForEachBit<G::kReads & kElementInputs>(
          NPU_OPS_EACH(i) { group.inputs[i].at = sources[i] + group.inputs[i].step; });
      ForEachBit<G::kOutputs>(NPU_OPS_EACH(i) {
        Cursor& to = group.outputs[i];
        if (!to.adds) simd::StorePart(targets[i], outputs[i], lanes * to.size);
        to.at = targets[i] + to.step;
        to.streams = streams[i];
      });
      ForEachBit<G::kPass.totals>(NPU_OPS_EACH(w) {
        NPU_OPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          simd::Register& now = group.totals[w][v];
          now = (simd::Register)(G::Lanes(v) < T(lanes) ? (V)now : (V)totals[w][v]);
        }
      });
    }
  };

  template <int P>
  static void RunPass(const NpuOpsRowSpan* given) {
    const NpuOpsRowSpan tile = *given;
    const Settings settings(tile);
    const int64_t whole_blocks = tile.span.count / kCount;
    const int lanes_left = tile.span.count % kCount;
    const int64_t blocks = whole_blocks + (lanes_left != 0), lines = tile.span.rows;
    const int64_t groups = tile.across ? blocks : lines, steps = tile.across ? lines : blocks;
    Padding<P> padding;
    for (int64_t index = 0; index < groups; ++index) {
      const int64_t whole_steps = !tile.across ? whole_blocks : index < whole_blocks ? steps : 0;
      Group<P> group(tile, index, steps);
      for (int64_t step = 0; step < steps;) {
        const int64_t end = step + kMostSteps < steps ? step + kMostSteps : steps;
        group.ClearTotals();
        do {
          const bool padded = step >= whole_steps;
          const int64_t stop = padded ? step + 1 : end < whole_steps ? end : whole_steps;
          if (__builtin_expect(padded, 0)) padding.Enter(group, lanes_left);
          do group.Step(settings);
          while (++step < stop);
          if (__builtin_expect(padded, 0)) padding.Leave(group, lanes_left);
        } while (step < end);
        group.HandOverTotals(tile, index);
      }
    }
  }

  template <int P>
  static constexpr NpuOpsPass DescribePass() {
    constexpr Pass kPass = kPlan.passes[P];
    NpuOpsPass pass = {};
    pass.run = RunPass<P>;
    pass.row_stages = RowStages<P + 1>();
    pass.inputs = (kPass.new_reads | kPass.old_reads) & kElementInputs;
    pass.inputs_beside_held = kPass.new_reads & kElementInputs;
    pass.totals = kPass.totals;
    pass.only_exponentials = kPass.only_exponentials;
    return pass;
  }

  template <int Level>
  static constexpr NpuOpsRowLoop RowStages() {
    if constexpr (kPlan.row_actions[Level] != 0) return RunRowStages<Level>;
    return nullptr;
  }

  template <int... Ps>
  static constexpr NpuOpsPass kPasses[] = {DescribePass<Ps>()...};

  template <int... Ps>
  static constexpr NpuOpsRowLoops Describe(std::integer_sequence<int, Ps...>) {
    return {kCount, kHeld, RowStages<0>(), kPlan.count, kPasses<Ps...>};
  }

 public:
  static constexpr NpuOpsRowLoops Loops() {
    return Describe(std::make_integer_sequence<int, kPlan.count>{});
  }
};

template <typename Kernel, NpuOpsDType ResultType>
inline constexpr NpuOpsRowLoops kRowLoops = RowLoop<Kernel, ResultType>::Loops();

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::host

#undef NPU_OPS_EACH

#endif  // NPU_OPS_HOST_ROW_LOOP_H_
