// Works out a step's copies and buffers, once it has been decided how to cut the launch.
#pragma once

#include <array>
#include <optional>

#include "launch/launch.h"
#include "npu_ops/pipeline/parameters.h"
#include "planner/cost.h"
#include "planner/profile.h"
#include "planner/records.h"

namespace npu_ops::planner {

// What is to be laid out, and for what.
struct Problem {
  const Launch& launch;
  const Chip& chip;
  Profile profile;
  Fields fields;
  bool has_dense_entry = true;

  // The inputs first, as the device program counts them.
  int operands() const { return launch.inputs.size() + launch.outputs.size(); }
  const Operand& operand(int index) const {
    const int inputs = launch.inputs.size();
    return index < inputs ? launch.inputs[index] : launch.outputs[index - inputs];
  }
  int NarrowestBytes() const;
  bool IsDense() const;
};

struct Choice {
  std::array<pipeline::Cut, pipeline::kMaxAxes> cuts;  // for each of the launch's axes
  std::array<int, pipeline::kMaxAxes> loops;           // those axes, the fastest loop first
  int64_t parts = 1;                                   // at most this many for each group
  bool padded = false;  // the slab's outermost axis steps by whole blocks of every dtype
};

// A step's parameter with room for any kernel, and what only the host needs to know of it.
struct Layout {
  pipeline::Buffers buffers;
  float attributes[pipeline::AttributeRoom(NPU_OPS_MAX_ATTRIBUTES)];
  pipeline::Placement operands[kMaxOperands];
  pipeline::Cut cuts[pipeline::kMaxAxes];
  pipeline::Tiling tiling;
  pipeline::Passage passages[kMaxOperands];
  pipeline::Sums sums[NPU_OPS_MAX_OUTPUTS];
  int64_t strides[kMaxOperands * pipeline::kMaxAxes];

  int inputs, outputs;
  bool dense;  // the dense entry can run it, and needs nothing after the first cut
  uint32_t blocks;
  int64_t runs[kMaxOperands];  // so many slabs in a row have the same elements of the operand
  // Where above 1, the output goes to a workspace as this many dense float32 partial sums.
  int64_t partials[NPU_OPS_MAX_OUTPUTS];

  int64_t* StridesOf(int operand) { return strides + operand * pipeline::kMaxAxes; }
  const int64_t* StridesOf(int operand) const { return strides + operand * pipeline::kMaxAxes; }
  int64_t SlabsOfBusiestCore() const;
  Bookkeeping CountBookkeeping() const;

  pipeline::StepView View() const {
    return {&buffers, attributes, operands, inputs,  outputs,           cuts,
            &tiling,  passages,   sums,     strides, pipeline::kMaxAxes};
  }
};

// Without addresses, scalars or attributes. Nothing, if UB cannot hold such a slab.
std::optional<Layout> Lay(const Problem& problem, const Choice& choice);

// The output as float32, dense along the axes that it keeps. Sets `size` to their element count.
Operand Densely(const Launch& launch, const Operand& output, int64_t& size);

}  // namespace npu_ops::planner
