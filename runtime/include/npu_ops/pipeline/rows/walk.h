// A core's way through its runs, their bands, the passes over a band and the pieces of a pass.
#ifndef NPU_OPS_PIPELINE_ROWS_WALK_H_
#define NPU_OPS_PIPELINE_ROWS_WALK_H_

#include "npu_ops/pipeline/rows/program.h"
#include "npu_ops/pipeline/walk.h"

namespace npu_ops::pipeline::rows {

// One pass over one slab.
struct Visit {
  int64_t turns[kLoops];
  Pass pass;
  uint32_t now;     // the bits of When that hold
  int32_t piece;    // counted from the part's first
  int32_t stashed;  // the lines of each stash that earlier pieces have filled
  int32_t lines, width, rows;

  __aicore__ inline Shape ShapeOf(const Header& header, int32_t name) const {
    const int32_t whole_lines = header.extents[header.line_loop];
    switch (name) {
      case kSlab:
        return {lines, width, header.pitch};
      case kOneLine:
        return Line(width);
      case kOnePerLine:
        return Line(lines);
      case kOnePerRow:
        return Line(rows);
      case kOneValue:
        return Line(1);
      case kWholeSlab:
        return {whole_lines, header.pitch, header.pitch};
      case kWholeSlabAsLine:
        return Line(whole_lines * header.pitch);
      case kWholeBand:
        return Line(header.row_pitch);
      case kStash:
        return {stashed + 1, rows, header.row_pitch};
      default:
        return {static_cast<int32_t>(header.counts[kPart]), rows, header.row_pitch};
    }
  }

  __aicore__ static inline Shape Line(int32_t lanes) {
    return {1, lanes, RoundUp(lanes, kBlockLanes)};
  }
};

class Walk {
 public:
  __aicore__ inline Walk(const Step& step, int64_t core, int64_t cores)
      : header_(step.header), program_(step.program) {
    int64_t unit = ShareStart(header_.units, core, cores);
    units_left_ = ShareStart(header_.units, core + 1, cores) - unit;
    for (int32_t loop = kPart; loop >= kSecond; --loop) {
      visit_.turns[loop] = unit % header_.counts[loop];
      unit /= header_.counts[loop];
    }
    EnterUnit();
    band_now_ |= kCoreStarts;
    EnterPass(program_);
  }

  __aicore__ inline const Visit& Here() const { return visit_; }

  // Returns false after the last visit.
  __aicore__ inline bool Advance() {
    if ((visit_.now & kLastPiece) == 0) {
      if (++visit_.turns[kInner] == header_.counts[kInner]) {
        visit_.turns[kInner] = 0;
        ++visit_.turns[kOuter];
      }
      // A stash that has closed holds the reduction so far in its first line.
      visit_.stashed = (visit_.now & kStashCloses) != 0 ? 1 : visit_.stashed + 1;
      EnterPiece(visit_.piece + 1);
      return true;
    }
    return EnterPass(visit_.pass.End());
  }

 private:
  __aicore__ inline void EnterUnit() {
    const int64_t first_piece = Start(header_.parts, visit_.turns[kPart]);
    first_turns_[kOuter] = first_piece == 0 ? 0 : first_piece / header_.counts[kInner];
    first_turns_[kInner] = first_piece - first_turns_[kOuter] * header_.counts[kInner];
    part_pieces_ = Extent(header_.parts, visit_.turns[kPart]);
    visit_.turns[kBand] = Start(header_.runs, visit_.turns[kRun]);
    bands_left_ = Extent(header_.runs, visit_.turns[kRun]);
    MarkBand(kFirstBand);
  }

  __aicore__ inline void MarkBand(uint32_t order) {
    band_now_ = order;
    if (bands_left_ == 1) band_now_ |= kLastBand;
    if (visit_.turns[kPart] == 0) band_now_ |= kFirstPart;
  }

  __aicore__ inline bool NextBand() {
    if (--bands_left_ != 0) {
      ++visit_.turns[kBand];
      MarkBand(kLaterBand);
      return true;
    }
    if (--units_left_ == 0) return false;
    for (int32_t loop = kPart; ++visit_.turns[loop] == header_.counts[loop]; --loop) {
      visit_.turns[loop] = 0;
    }
    EnterUnit();
    return true;
  }

  // Goes to the first pass from `words` on that takes place, in this band or the next.
  __aicore__ inline bool EnterPass(const uint16_t* words) {
    for (;; words = Pass{words}.End()) {
      if (words == program_ + header_.words) {
        if (!NextBand()) return false;
        words = program_;
      }
      if (Holds(Pass{words}.Condition(), band_now_)) break;
    }
    visit_.pass = {words};
    pieces_ = visit_.pass.HasOnePiece() ? 1 : part_pieces_;
    visit_.turns[kInner] = first_turns_[kInner];
    visit_.turns[kOuter] = first_turns_[kOuter];
    visit_.stashed = 0;
    EnterPiece(0);
    return true;
  }

  __aicore__ inline void EnterPiece(int32_t piece) {
    visit_.piece = piece;
    visit_.now = band_now_;
    if (piece == 0) visit_.now |= kFirstPiece;
    if (piece + 1 == pieces_) visit_.now |= kLastPiece | kStashCloses;
    if (visit_.stashed + 1 == header_.stash_lines) visit_.now |= kStashCloses;
    visit_.lines = ExtentAlong(header_.line_loop);
    visit_.width = ExtentAlong(header_.width_loop);
    visit_.rows = ExtentAlong(kBand);
  }

  __aicore__ inline int32_t ExtentAlong(int32_t loop) const {
    const bool is_last = visit_.turns[loop] + 1 == header_.counts[loop];
    return is_last ? header_.last_extents[loop] : header_.extents[loop];
  }

  const Header& header_;
  const uint16_t* const program_;
  int64_t units_left_, first_turns_[kBand];
  int32_t bands_left_, part_pieces_, pieces_;
  uint32_t band_now_;  // the bits of When that hold for the whole band
  Visit visit_ = {};
};

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_WALK_H_
