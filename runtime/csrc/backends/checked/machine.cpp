#include "backends/checked/machine.h"

#include <algorithm>
#include <cstring>

#include "backends/checked/casts.h"
#include "launch/launch.h"
#include "planner/cost.h"

namespace npu_ops::checked {
namespace {

constexpr int64_t kMostBlocks = 65535, kMostRows = 4095, kLongestRow = 2097151;

}  // namespace

std::string Machine::Place::Text() const {
  return std::string(file) + ":" + std::to_string(line) + " on core " + std::to_string(core);
}

Machine::Machine(std::string kernel, GlobalMemory& global, const MachineOptions& options)
    : kernel_(std::move(kernel)),
      options_(options),
      global_(global),
      memory_(pipes_, options.chip.buffer_bytes, options.has_values),
      queues_(pipes_, memory_),
      vector_unit_(memory_, queues_, options.rounding) {}

void Machine::RunStep(int64_t blocks, const std::function<void(const NpuOpsPort&)>& block) {
  try {
    RequireRange("the number of blocks", blocks, 1, kMostBlocks);
  } catch (const Violation& violation) {
    throw Fault(Report("at its launch", violation));
  }
  blocks_ = blocks;
  cost_.core_bytes.resize(std::max<size_t>(blocks, cost_.core_bytes.size()));
  cost_.core_cycles.resize(cost_.core_bytes.size());
  for (core_ = 0; core_ < blocks; ++core_) {
    pipes_ = {};
    block({this, Issue});
    if (fault_) std::rethrow_exception(fault_);
  }
  ++step_;
}

Cost Machine::Finish() {
  try {
    global_.RequireAllWritten();
  } catch (const Violation& violation) {
    throw Fault(Report(last_copy_out_.file ? "after " + last_copy_out_.Text() : "with no copy out",
                       violation));
  }
  return cost_;
}

void Machine::RunStage(const Kernel& kernel, const NpuOpsStage& stage) {
  if (fault_) return;
  const auto spoil = [&](const NpuOpsLocal* tensors, int count) {
    for (int i = 0; i < count; ++i) memory_.Spoil(tensors[i].address, tensors[i].bytes);
  };
  spoil(stage.outputs, kernel.outputs);
  spoil(stage.scratch, stage.scratch_count);
  spoil(stage.masks, stage.mask_count);
  vector_unit_.read_only = {stage.inputs, size_t(kernel.inputs)};
  kernel.issue_instructions(&stage);
  vector_unit_.read_only = {};
}

std::string Machine::Report(const std::string& where, const Violation& violation) const {
  return "npu_ops: kernel " + kernel_ + " broke the rule '" + violation.rule + "' " + where + ": " +
         violation.detail + ". The rules are in docs/checker.md.";
}

int64_t Machine::Issue(void* self, const NpuOpsInstruction* instruction) noexcept {
  Machine& machine = *static_cast<Machine*>(self);
  if (machine.fault_) return 0;
  try {
    try {
      return machine.Run(Instruction(*instruction));
    } catch (const Violation& violation) {
      const Place place{instruction->file, instruction->line, machine.core_};
      throw Fault(machine.Report("at " + place.Text(), violation));
    }
  } catch (...) {
    machine.fault_ = std::current_exception();
    return 0;
  }
}

int64_t Machine::Run(const Instruction& instruction) {
  const int64_t* parameters = instruction.parameters;
  const auto pipe = [&](int index) { return Pipe(parameters[index]); };
  switch (instruction.opcode) {
    case NPU_OPS_OP_COPY_IN:
    case NPU_OPS_OP_COPY_OUT:
      Copy(instruction);
      return 0;
    case NPU_OPS_OP_OPEN_PIPE:
      if (has_pipe_) Violate(rule::kQueue, "a core may have only one live TPipe");
      has_pipe_ = true;
      return 0;
    case NPU_OPS_OP_CLOSE_PIPE:
      queues_.RequireAllFree();
      queues_.Clear();
      memory_.Clear();
      pipes_.Close();
      has_pipe_ = false;
      return 0;
    case NPU_OPS_OP_INIT_BUFFER:
      return memory_.Allocate(instruction.count);
    case NPU_OPS_OP_INIT_QUEUE:
      return queues_.Create(parameters[0], parameters[1], parameters[2], instruction.count);
    case NPU_OPS_OP_ALLOC_TENSOR:
      return queues_.Allocate(instruction);
    case NPU_OPS_OP_ENQUE:
      queues_.Enqueue(parameters[0], instruction.tensors[0].address);
      return 0;
    case NPU_OPS_OP_DEQUE:
      return queues_.Dequeue(parameters[0]);
    case NPU_OPS_OP_FREE_TENSOR:
      queues_.Free(parameters[0], instruction.tensors[0].address);
      return 0;
    case NPU_OPS_OP_FETCH_EVENT:
      return pipes_.FreeEvent(pipe(0), pipe(1));
    case NPU_OPS_OP_SET_FLAG:
      pipes_.SetFlag(pipe(0), pipe(1), parameters[2]);
      return 0;
    case NPU_OPS_OP_WAIT_FLAG:
      pipes_.WaitFlag(pipe(0), pipe(1), parameters[2]);
      return 0;
    case NPU_OPS_OP_BARRIER:
      pipes_.Barrier(parameters[0]);
      return 0;
    case NPU_OPS_OP_BLOCK_INDEX:
      return core_;
    case NPU_OPS_OP_BLOCK_COUNT:
      return blocks_;
    default:
      pipes_.Begin(kVector);
      vector_unit_.Run(instruction);
      const int64_t cycles = planner::VectorCycles(options_.chip, instruction);
      TraceGarbage(instruction);
      if (options_.orders_vectors) pipes_.Barrier(kVector);
      cost_.vector_cycles += cycles;
      cost_.core_cycles[core_] += cycles;
      return 0;
  }
}

// The copy out that finally breaks the rule is the pipeline's, which tells an op's author nothing.
void Machine::TraceGarbage(const Instruction& instruction) {
  const auto starts_well = [&](const NpuOpsLocal& tensor) {
    return tensor.bytes <= 0 || memory_.IsDefined(tensor.address, 1);
  };
  const std::span<const NpuOpsLocal> inputs = vector_unit_.read_only;
  if (!options_.has_values || first_garbage_.file || inputs.empty()) return;
  if (starts_well(instruction.tensors[0]) || !std::ranges::all_of(inputs, starts_well)) return;
  first_garbage_ = {instruction.file, instruction.line, core_};
}

void Machine::Copy(const Instruction& instruction) {
  const bool inwards = instruction.opcode == NPU_OPS_OP_COPY_IN;
  const NpuOpsLocal& local = instruction.tensors[0];
  const int64_t* parameters = instruction.parameters;
  const int64_t rows = instruction.count, row_bytes = parameters[1];
  const int size = ElementSize(NpuOpsDType(local.dtype));
  const int64_t left = parameters[4] * size, right = parameters[5] * size;
  if (local.dtype == NPU_OPS_BOOL) Violate(rule::kDType, "A2 does not copy bool; use uint8_t");
  RequireRange("blockCount", rows, 0, kMostRows);
  RequireRange("blockLen", row_bytes, 0, kLongestRow);
  RequireRange("the padding in bytes", std::max(left, right), 0, kBlock);
  if (row_bytes % size != 0)
    Violate(rule::kRange, "blockLen ends within a ", DTypeName(local.dtype));
  if (rows == 0 || row_bytes == 0) return;

  const int64_t padded = (left + row_bytes + right + kBlock - 1) / kBlock * kBlock;
  const int64_t local_pitch = padded + parameters[3] * kBlock;
  const int64_t global_pitch = row_bytes + parameters[2];
  memory_.RequireInside(local, (rows - 1) * local_pitch + padded);
  queues_.RequireHeld(local.address);
  pipes_.Begin(inwards ? kCopyIn : kCopyOut);
  const int64_t adjoining = local_pitch == padded ? rows : 1;
  for (int64_t row = 0; row < rows; row += adjoining) {
    const int64_t address = local.address + row * local_pitch;
    if (inwards) memory_.Write(kCopyIn, address, adjoining * padded);
    if (!inwards) memory_.Read(kCopyOut, address, adjoining * padded);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const uint64_t global = parameters[0] + row * global_pitch;
    const int64_t address = local.address + row * local_pitch;
    if (inwards) {
      global_.Read(global, row_bytes);
      if (!options_.has_values) continue;
      std::memcpy(memory_.data(address + left), global_.Host(global), row_bytes);
      std::memset(memory_.garbage(address + left), 0, row_bytes);
      Pad(instruction, address, left);
      Pad(instruction, address + left + row_bytes, padded - left - row_bytes);
    } else {
      global_.Write(global, row_bytes,
                    {step_, core_, pipes_.current(kCopyOut), pipes_.known(kCopyOut)[kCopyOut]});
      if (!options_.has_values) continue;
      if (!memory_.IsDefined(address, row_bytes)) {
        Violate(rule::kUninitialised,
                "the copy out carries bytes that nothing wrote to UB, or results of such bytes",
                first_garbage_.file ? ", first computed at " + first_garbage_.Text() : "");
      }
      std::memcpy(global_.Host(global), memory_.data(address), row_bytes);
    }
  }
  if (!inwards) last_copy_out_ = {instruction.file, instruction.line, core_};
  (inwards ? cost_.bytes_read : cost_.bytes_written) += rows * row_bytes;
  cost_.core_bytes[core_] += rows * row_bytes;
  ++cost_.copy_sizes[rows * row_bytes];
}

// Padding has the given value only if some was asked for.
void Machine::Pad(const Instruction& copy, int64_t address, int64_t bytes) {
  const int64_t* parameters = copy.parameters;
  if (!parameters[6] || parameters[4] + parameters[5] == 0) return memory_.Spoil(address, bytes);
  const int size = ElementSize(NpuOpsDType(copy.tensors[0].dtype));
  for (int64_t at = 0; at < bytes; at += size)
    std::memcpy(memory_.data(address + at), &copy.scalar, size);
  std::memset(memory_.garbage(address), 0, bytes);
}

}  // namespace npu_ops::checked
