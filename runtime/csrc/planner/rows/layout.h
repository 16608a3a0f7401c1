// Gives a schedule its sizes and places, once it has been decided how to cut the launch.
#pragma once

#include "planner/cost.h"
#include "planner/rows/schedule.h"

namespace npu_ops::planner::rows {

// How a launch is cut, which all of its steps share.
struct Cutting {
  std::array<int32_t, kSlabLoops> extents;
  int32_t pitch;
  int64_t parts = 1, runs = 1;
};

// A step's parameter, and what only the host needs to know of it.
struct Layout {
  Header header = {};
  std::vector<float> attributes;
  std::vector<Transfer> transfers;  // with no address, at first
  std::vector<uint16_t> program;
  int inputs = 0;
  uint32_t blocks = 0;

  pipeline::rows::Step View() const {
    return {header, attributes.data(), transfers.data(), program.data(), inputs};
  }
  int64_t RunsOfBusiestCore() const { return CeilDiv(header.units, blocks); }
  int64_t BandsOfBusiestCore() const { return RunsOfBusiestCore() * header.runs.extent; }
  Bookkeeping CountBookkeeping() const {
    return Bookkeeping::OfRows(BandsOfBusiestCore() * header.parts.extent);
  }
};

// All that a launch's steps are made from.
struct Design {
  const Problem& problem;
  const Form& form;
  const Policy& policy;
  const std::vector<Schedule>& schedules;
  Cutting cutting;

  int64_t Turns(int loop) const;
  // The partial sums that an output's workspace has along a loop.
  int64_t Partials(const Access& output, int loop) const;
  // What an operand's detour takes, and the parts' reductions.
  int64_t WorkspaceFloats(const Access& access) const;
  int64_t ReductionFloats() const;

  bool Fits() const;
  // Keeping sources out of each other's banks takes long, so a mere estimate goes without.
  Layout Lay(const Schedule& schedule, bool staggers) const;
};

}  // namespace npu_ops::planner::rows
