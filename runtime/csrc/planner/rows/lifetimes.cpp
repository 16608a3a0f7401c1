#include "planner/rows/lifetimes.h"

#include <algorithm>
#include <numeric>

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

// Whether the value at one of the command's places may take over the memory of that at another.
bool MayOverwrite(const Problem& problem, const Order& order, int result, int source) {
  if (order.code == kSpread)
    return (order.argument & ~kFromValues) != kCopy && result == 0 && source == 3;
  if (order.code == kCombine) return result == 0 && source > 0;
  if (order.code == kNarrow) return result == 2 && source == 1;
  if (order.code != kApply) return false;
  const int inputs = order.counts.Inputs(), operands = inputs + order.counts.Outputs();
  const int places = operands + order.counts.Temporaries();
  if (result < inputs || (source >= inputs && source < operands)) return false;
  if (std::max(result, source) >= places) return false;  // the guard's tile
  const auto tensor = [&](int place) {
    return place < operands ? place : place - operands + kFirstTemporary;
  };
  return problem.profiles[order.argument].overwritable[tensor(result)] >> tensor(source) & 1;
}

// Merges values that one command can keep in one buffer: a result and a source that has its last
// use there, or a stage's temporary and either.
class Merger {
 public:
  Merger(const Problem& problem, Schedule& schedule, std::vector<Life>& lives)
      : problem_(problem), schedule_(schedule), lives_(lives), renamed_(lives.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
  }

  void Run() {
    for (PassOrders& pass : schedule_.passes) {
      for (Order& order : pass.orders) {
        for (Use& use : order.uses) use.value = renamed_[use.value];
        const int places = order.uses.size();
        for (int result = 0; result < places; ++result) {
          for (int source = 0; source < places; ++source) TryMerging(order, result, source);
        }
        ++now_;
      }
    }
  }

 private:
  void TryMerging(Order& order, int result, int source) {
    if (!MayOverwrite(problem_, order, result, source)) return;
    const int earlier = order.uses[source].value, later = order.uses[result].value;
    const Life before = lives_[earlier], after = lives_[later];
    if (earlier == later || !before.is_exact || before.last != now_) return;
    const Room from = schedule_.values[earlier].room, to = schedule_.values[later].room;
    if (from == Room::kSlot || (to != Room::kSlot && after.first != now_)) return;
    // A temporary can live wherever the result does.
    const bool moves_in = before.first == now_ && (from == to || from == Room::kTile);
    if (!moves_in && (from != to || !after.is_exact)) return;
    // A value may be at several places, of which each must come before each of the other's.
    for (int a = 0; a < std::ssize(order.uses); ++a) {
      for (int b = 0; order.uses[a].value == earlier && b < std::ssize(order.uses); ++b) {
        if (order.uses[b].value == later && !MayOverwrite(problem_, order, b, a)) return;
      }
    }
    const int kept = moves_in ? later : earlier, dropped = moves_in ? earlier : later;
    if (!moves_in) lives_[kept].last = after.last;
    lives_[dropped] = {};
    std::ranges::replace(renamed_, dropped, kept);
    for (Use& use : order.uses) use.value = use.value == dropped ? kept : use.value;
  }

  const Problem& problem_;
  Schedule& schedule_;
  std::vector<Life>& lives_;
  std::vector<int> renamed_;
  int now_ = 0;
};

}  // namespace

void ShareBuffers(const Problem& problem, Schedule& schedule) {
  std::vector<Life> lives = Lives(schedule);
  Merger(problem, schedule, lives).Run();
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
