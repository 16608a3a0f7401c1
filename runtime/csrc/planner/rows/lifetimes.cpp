#include "planner/rows/lifetimes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "npu_ops/pipeline/work.h"

namespace npu_ops::planner::rows {
namespace {

constexpr int kPieceConditions = kFirstPiece | kLastPiece | kStashCloses;

// In commands, counted through all the passes.
struct Life {
  int first = -1, last = -1;
  bool is_exact = true;  // it holds nothing from one piece to the next
};

// A pass goes round once for each piece, and the passes once for each band. So a value that one
// piece leaves for another lasts through whole passes, and one that a band leaves lasts for good.
std::vector<Life> Lives(const Schedule& schedule) {
  struct Seen {
    const PassOrders* pass = nullptr;
    int when = 0, pass_begin = 0, pass_end = 0;
    bool crosses_pieces = false, crosses_bands = false;
  };
  std::vector<Life> lives(schedule.values.size());
  std::vector<Seen> seen(lives.size());
  int now = 0;
  for (const PassOrders& pass : schedule.passes) {
    const int begin = now, end = now + pass.orders.size() - 1;
    for (const Order& order : pass.orders) {
      for (const Use& use : order.uses) {
        Seen& first = seen[use.value];
        if (!first.pass) {
          first = {&pass, order.when, begin};
          lives[use.value].first = now;
        }
        first.pass_end = end;
        first.crosses_pieces |= first.pass != &pass || (first.when ^ order.when) & kPieceConditions;
        first.crosses_bands |= first.pass != &pass && (first.pass->when | pass.when) != kAlways;
        lives[use.value].last = now;
      }
      ++now;
    }
  }
  for (size_t value = 0; value < lives.size(); ++value) {
    if (seen[value].crosses_bands) {
      lives[value] = {0, now, false};
    } else if (seen[value].crosses_pieces && schedule.values[value].room != Room::kKept) {
      lives[value] = {seen[value].pass_begin, seen[value].pass_end, false};
    }
  }
  return lives;
}

// A bit for each of the command's places whose value the one at `place` may overwrite.
uint32_t Overwritable(const Problem& problem, const Order& order, int place) {
  if (order.code == kSpread && (order.argument & kSubtracting) && place == 0) return 1 << 3;
  if (order.code == kNarrow && place == 2) return 1 << 1;
  const int output = place - order.counts.Inputs();
  if (order.code != kApply || output < 0 || output >= order.counts.Outputs()) return 0;
  return problem.profiles[order.argument].overwritable[output];
}

void WorkInPlace(const Problem& problem, Schedule& schedule, std::vector<Life>& lives) {
  std::vector<int> renamed(lives.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  int now = 0;
  for (PassOrders& pass : schedule.passes) {
    for (Order& order : pass.orders) {
      for (Use& use : order.uses) use.value = renamed[use.value];
      uint32_t taken = 0;
      for (int place = 0; place < std::ssize(order.uses); ++place) {
        const uint32_t sources = Overwritable(problem, order, place) & ~taken;
        int& result = order.uses[place].value;
        const Room room = schedule.values[result].room;
        if (room == Room::kSlot || !lives[result].is_exact || lives[result].first != now) continue;
        for (const int candidate : pipeline::Members{sources}) {
          const int source = order.uses[candidate].value;
          const Life& life = lives[source];
          if (schedule.values[source].room != room || !life.is_exact || life.last != now) continue;
          // A stage may be given one value twice.
          uint32_t places = 0;
          for (int i = 0; i < order.counts.Inputs(); ++i) {
            places |= uint32_t{order.uses[i].value == source} << i;
          }
          if ((places & ~sources) != 0) continue;
          taken |= places;
          const int old = result;
          lives[source].last = std::exchange(lives[old], {}).last;
          renamed[old] = source;
          for (Use& use : order.uses) use.value = use.value == old ? source : use.value;
          break;
        }
      }
      ++now;
    }
  }
}

}  // namespace

void ShareBuffers(const Problem& problem, Schedule& schedule) {
  std::vector<Life> lives = Lives(schedule);
  WorkInPlace(problem, schedule, lives);
  std::vector<int> values(lives.size());
  std::iota(values.begin(), values.end(), 0);
  std::ranges::stable_sort(values, {}, [&](int value) { return lives[value].first; });
  std::vector<int> busy_until[kWorkRooms];
  for (const int number : values) {
    Value& value = schedule.values[number];
    if (value.room == Room::kSlot || lives[number].first < 0) continue;
    std::vector<int>& buffers = busy_until[int(value.room)];
    const auto is_free = [&](int last) { return last < lives[number].first; };
    value.buffer = std::ranges::find_if(buffers, is_free) - buffers.begin();
    if (value.buffer == std::ssize(buffers)) buffers.emplace_back();
    buffers[value.buffer] = lives[number].last;
  }
  for (int room = 0; room < kWorkRooms; ++room) schedule.buffers[room] = busy_until[room].size();
}

}  // namespace npu_ops::planner::rows
