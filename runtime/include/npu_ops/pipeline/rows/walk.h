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
  int32_t lines, width;
};

// Every shape of a visit, by its name. Most visits have the same ones as the visit before.
class Shapes {
 public:
  __aicore__ inline explicit Shapes(const Header& header) : header_(header) {
    const int32_t lines = header.extents[header.line_loop];
    shapes_[kSlab] = {};
    shapes_[kOneValue] = Shape::OfLine(1);
    shapes_[kWholeSlab] = Shape::Of(lines, header.pitch, header.pitch);
    shapes_[kWholeSlabAsLine] = Shape::OfLine(lines * header.pitch);
    shapes_[kWholeBand] = Shape::OfLine(header.row_pitch);
  }

  __aicore__ inline const Shape& operator[](int32_t name) const { return shapes_[name]; }

  __aicore__ inline void Follow(const Visit& visit) {
    if (visit.lines == shapes_[kSlab].lines && visit.width == shapes_[kSlab].width) return;
    shapes_[kSlab] = Shape::Of(visit.lines, visit.width, header_.pitch);
    shapes_[kOneLine] = Shape::OfLine(visit.width);
    shapes_[kOnePerLine] = Shape::OfLine(visit.lines);
    const int32_t rows = header_.width_loop == kBand  ? visit.width
                         : header_.line_loop == kBand ? visit.lines
                                                      : 1;
    shapes_[kOnePerRow] = Shape::OfLine(rows);
    shapes_[kParts] =
        Shape::Of(static_cast<int32_t>(header_.counts[kPart]), rows, header_.row_pitch);
  }

  __aicore__ inline void CloseStash(const Visit& visit) {
    shapes_[kStash] = Shape::Of(visit.stashed + 1, shapes_[kOnePerRow].width, header_.row_pitch);
  }

 private:
  const Header& header_;
  Shape shapes_[kShapes];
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
