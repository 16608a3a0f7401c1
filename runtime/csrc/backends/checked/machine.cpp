#include "backends/checked/machine.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/checked/casts.h"
#include "backends/checked/scalar_unit.h"
#include "launch/launch.h"
#include "planner/cost.h"
#include "planner/wrappers.h"

namespace npu_ops::checked {
namespace {

constexpr int64_t kMostBlocks = 65535, kMostLines = 4095, kLongestLine = 2097151;
constexpr int64_t kWorkBetweenReports = 1 << 16;

std::vector<int64_t> Key(const Kernel& kernel, const NpuOpsStage& stage) {
  std::vector<int64_t> key{reinterpret_cast<intptr_t>(&kernel), stage.count, stage.wanted};
  key.reserve(3 + kernel.inputs + kernel.outputs + stage.scratch_count + stage.mask_count);
  const auto add = [&](const NpuOpsLocal& tensor) { key.push_back(tensor.address); };
  std::for_each_n(stage.inputs, kernel.inputs, add);
  std::for_each_n(stage.outputs, kernel.outputs, add);
  std::for_each_n(stage.scratch, stage.scratch_count, add);
  std::for_each_n(stage.masks, stage.mask_count, add);
  return key;
}

}  // namespace

Machine::Machine(std::string kernel, GlobalMemory& global, const Options& options,
                 Wrappers wrappers)
    : kernel_(std::move(kernel)),
      options_(options),
      wrappers_(wrappers),
      global_(global),
      memory_(pipes_, options.chip.buffer_bytes, options.has_values),
      queues_(pipes_, memory_),
      vector_unit_(memory_, queues_, options_.chip, options.rounding) {}

void Machine::RunStep(int64_t blocks, const std::function<void(const NpuOpsPort&)>& block,
                      const planner::Bookkeeping& bookkeeping) {
  try {
    RequireRange("the number of blocks", blocks, 1, kMostBlocks);
  } catch (const Violation& violation) {
    throw Fault(Report("at its launch", violation));
  }
  blocks_ = blocks;
  work_before_step_ = work_;
  cost_.core_bytes.resize(std::max<size_t>(blocks, cost_.core_bytes.size()));
  cost_.core_cycles.resize(cost_.core_bytes.size());
  bookkeeping_ = bookkeeping;
  shares_.assign(blocks, {{int(std::min<int64_t>(blocks, options_.chip.cores))}});
  step_bytes_ = bypassing_bytes_ = 0;
  for (core_ = 0; core_ < blocks; ++core_) {
    pipes_ = {};
    shares_[core_].units.Count(bookkeeping.core);
    block({this, Issue});
    if (fault_) std::rethrow_exception(fault_);
  }
  TimeStep();
  ++step_;
}

void Machine::TimeStep() {
  const planner::Chip& chip = options_.chip;
  const auto add = [&](double& total, auto time) {
    double longest = 0;
    for (const Share& share : shares_) longest = std::max(longest, time(share));
    total += longest;
  };
  const auto add_both = [&](double& whole, double& copies, int64_t bypassing) {
    const auto memory = [&](const Share& share) {
      return share.copies.Cycles(chip, step_bytes_ - bypassing, bypassing > 0);
    };
    add(copies, memory);
    add(whole, [&](const Share& share) {
      const int64_t slabs =
          bookkeeping_.slabs ? bookkeeping_.slabs : std::max<int64_t>(1, share.enqueued / 2);
      return planner::StepCycles(chip, memory(share), share.units.end(), slabs);
    });
  };
  Account::Times& times = cost_.times;
  add_both(times.whole, times.copies, 0);
  add_both(times.past_l2, times.copies_past_l2, bypassing_bytes_);
  add(times.vector, [](const Share& share) { return share.units.vector_cycles; });
  add(times.scalar, [](const Share& share) { return share.units.scalar_cycles; });
  add(times.units, [](const Share& share) { return share.units.end(); });
}

Account Machine::Finish() {
  try {
    global_.RequireAllWritten();
  } catch (const Violation& violation) {
    throw Fault(Report(last_copy_out_.file ? "after " + Place(last_copy_out_, last_copy_out_core_)
                                           : "with no copy out",
                       violation));
  }
  return cost_;
}

void Machine::RunStage(const Kernel& kernel, const NpuOpsStage& stage) {
  if (fault_) return;
  shares_[core_].units.Count(bookkeeping_.tile);
  try {
    if (!options_.has_values) {
      const auto [priced, is_new] = priced_stages_.try_emplace(Key(kernel, stage));
      for (const planner::Price& price : priced->second) Charge(price);
      ++work_;
      if (!is_new) return;
      stage_charges_ = &priced->second;
    }
    StageRules rules(kernel, stage, memory_);
    stage_ = &rules;
    kernel.issue_instructions(&rules.stage());
    if (!fault_) rules.Finish();
  } catch (...) {
    Keep({nullptr, 0});
  }
  stage_ = nullptr;
  stage_charges_ = nullptr;
}

std::string Machine::Place(const Site& site, int core) const {
  return (site.file ? Describe(site) : "its compute stage") + " on core " + std::to_string(core);
}

std::string Machine::Report(const std::string& where, const Violation& violation) const {
  return "npu_ops: kernel " + kernel_ + " broke the rule '" + violation.rule + "' " + where + ": " +
         violation.detail + ". The rules are in docs/reference/checker.md.";
}

int64_t Machine::Issue(void* self, const NpuOpsInstruction* record) noexcept {
  Machine& machine = *static_cast<Machine*>(self);
  // The program runs on after a fault, and may divide by the number of blocks.
  if (machine.fault_) return record->opcode == NPU_OPS_OP_BLOCK_COUNT;
  try {
    const Instruction instruction(*record);
    if (++machine.work_ - machine.work_reported_ > kWorkBetweenReports) machine.ReportProgress();
    if (machine.stage_) machine.stage_->Before(instruction);
    int64_t answer = 0;
    // Outside a compute stage, the pipeline's Exp is the one instruction that may keep subnormals.
    const bool is_wrapped = machine.stage_ || (machine.wrappers_ == Wrappers::kImplied &&
                                               record->opcode == NPU_OPS_OP_EXP);
    if (is_wrapped && planner::Flushes(machine.options_.chip, instruction)) {
      StageRules* const stage = std::exchange(machine.stage_, nullptr);
      planner::KeepSubnormals({self, Issue}, *record, pipeline::core_guard);
      machine.stage_ = stage;
    } else {
      answer = machine.Run(instruction);
      machine.Charge(planner::PriceOf(machine.options_.chip, instruction));
    }
    if (machine.stage_) machine.stage_->After(instruction);
    return answer;
  } catch (...) {
    machine.Keep({record->file, record->line});
    return 0;
  }
}

void Machine::ReportProgress() {
  work_reported_ = work_;
  if (!options_.on_progress) return;
  options_.on_progress(work_before_step_ + (work_ - work_before_step_) * blocks_ / (core_ + 1));
}

void Machine::Keep(const Site& site) {
  try {
    throw;
  } catch (const Violation& violation) {
    const std::string place = Place(violation.site.file ? violation.site : site, core_);
    fault_ = std::make_exception_ptr(Fault(Report("at " + place, violation)));
  } catch (...) {
    fault_ = std::current_exception();
  }
}

void Machine::Charge(const planner::Price& price) {
  shares_[core_].units.Issue(price);
  if (price.vector_cycles == 0) return;
  cost_.vector_cycles += price.vector_cycles;
  cost_.core_cycles[core_] += price.vector_cycles;
  ++cost_.instructions[price.opcode].count;
  cost_.instructions[price.opcode].cycles += price.vector_cycles;
  if (stage_charges_) stage_charges_->push_back(price);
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
      ++shares_[core_].enqueued;
      shares_[core_].units.Count(bookkeeping_.slab / 2.0);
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
    case NPU_OPS_OP_VISIT:
      return 0;
    case NPU_OPS_OP_BLOCK_INDEX:
      return core_;
    case NPU_OPS_OP_BLOCK_COUNT:
      return blocks_;
    case NPU_OPS_OP_GET_VALUE:
      queues_.RequireHeld(instruction.tensors[0].address);
      pipes_.Begin(kScalar);
      return GetValue(instruction, memory_);
    case NPU_OPS_OP_ALL:
      return All(instruction, memory_, options_.ordinary_data);
    case NPU_OPS_OP_PRINT:
      if (options_.has_values) Print(reinterpret_cast<const char*>(parameters[0]));
      return 0;
    case NPU_OPS_OP_DUMP_TENSOR:
      DumpTensor(instruction, memory_);
      return 0;
    case NPU_OPS_OP_TAKE:
      // A row kernel's temporary may share its tile with an input that is still to be read. Only a
      // stage's own rules know of that, so a whole program's temporaries keep what they held.
      if (!stage_ || stage_->IsShared(instruction.tensors[0])) return 0;
      memory_.Spoil(instruction.tensors[0].address,
                    std::max<int64_t>(0, instruction.tensors[0].bytes));
      return 0;
    default:
      RunVector(instruction);
      return 0;
  }
}

void Machine::RunVector(const Instruction& instruction) {
  if (!instruction.is_vector()) {
    Violate(rule::kRange, "the opcode ", instruction.opcode,
            " is unknown; upgrade npu-ops-runtime");
  }
  // Select's own barriers: one before it unless it reuses a mask, one after unless it has a scalar.
  const bool has_barriers = instruction.selects() && options_.chip.select_has_barriers;
  if (wrappers_ == Wrappers::kImplied || (has_barriers && instruction.parameters[0] != 0)) {
    pipes_.Barrier(kVector);
  }
  pipes_.Begin(kVector);
  vector_unit_.Run(instruction);
  if (has_barriers && instruction.opcode == NPU_OPS_OP_SELECT) pipes_.Barrier(kVector);
}

void Machine::Copy(const Instruction& instruction) {
  const bool inwards = instruction.opcode == NPU_OPS_OP_COPY_IN;
  const NpuOpsLocal& local = instruction.tensors[0];
  const int64_t* parameters = instruction.parameters;
  const int64_t lines = instruction.count, line_bytes = parameters[1];
  const int size = ElementSize(NpuOpsDType(local.dtype));
  const int64_t left = parameters[4] * size, right = parameters[5] * size;
  if (local.dtype == NPU_OPS_BOOL)
    Violate(rule::kDType, "the chip does not copy bool; use uint8_t");
  RequireRange("blockCount", lines, 0, kMostLines);
  RequireRange("blockLen", line_bytes, 0, kLongestLine);
  RequireRange("the padding in bytes", std::max(left, right), 0, kBlock);
  if (line_bytes % size != 0)
    Violate(rule::kRange, "blockLen ends within a ", DTypeName(local.dtype));
  if (lines == 0 || line_bytes == 0) return;

  const int64_t padded = (left + line_bytes + right + kBlock - 1) / kBlock * kBlock;
  const int64_t local_pitch = padded + parameters[3] * kBlock;
  const int64_t global_pitch = line_bytes + parameters[2];
  memory_.RequireInside(local, (lines - 1) * local_pitch + padded);
  queues_.RequireHeld(local.address);
  pipes_.Begin(inwards ? kCopyIn : kCopyOut);
  const int64_t adjoining = local_pitch == padded ? lines : 1;
  for (int64_t line = 0; line < lines; line += adjoining) {
    const int64_t address = local.address + line * local_pitch;
    if (inwards) memory_.Write(kCopyIn, address, adjoining * padded);
    if (!inwards) memory_.Read(kCopyOut, address, adjoining * padded);
  }
  for (int64_t line = 0; line < lines; ++line) {
    const uint64_t global = parameters[0] + line * global_pitch;
    const int64_t address = local.address + line * local_pitch;
    if (inwards) {
      global_.Read(global, line_bytes);
      if (!options_.has_values) continue;
      std::memcpy(memory_.data(address + left), global_.Host(global), line_bytes);
      std::memset(memory_.garbage(address + left), 0, line_bytes);
      Pad(instruction, address, left);
      Pad(instruction, address + left + line_bytes, padded - left - line_bytes);
    } else {
      global_.Write(global, line_bytes,
                    {step_, core_, pipes_.current(kCopyOut), pipes_.known(kCopyOut)[kCopyOut]});
      if (!options_.has_values) continue;
      if (!memory_.IsDefined(address, line_bytes)) {
        Violate(rule::kUninitialised,
                "the copy out carries bytes that nothing wrote to UB, or results of such bytes");
      }
      std::memcpy(global_.Host(global), memory_.data(address), line_bytes);
    }
  }
  if (!inwards) {
    last_copy_out_ = {instruction.file, instruction.line};
    last_copy_out_core_ = core_;
  }
  work_ += lines;
  shares_[core_].units.Count(bookkeeping_.copy);
  shares_[core_].copies.Add(options_.chip, inwards, 1, lines, line_bytes,
                            parameters[0] | (lines > 1 ? global_pitch : 0));
  step_bytes_ += lines * line_bytes;
  if (parameters[7]) bypassing_bytes_ += lines * line_bytes;
  (inwards ? cost_.bytes_read : cost_.bytes_written) += lines * line_bytes;
  cost_.core_bytes[core_] += lines * line_bytes;
  ++cost_.copy_sizes[lines * line_bytes];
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
