// What the planner tells the device about a row kernel. docs/internals/planner.md has an example.
//
// A core takes a band of rows at a time, and goes along it in one or more passes, a piece at a
// time. Each piece of a band is a slab, of lines that lie `pitch` lanes apart. What a core does
// with a slab is a list of commands that the planner writes. So one small loop serves short rows,
// rows that stay in UB, rows that stream and rows that several cores share.
#ifndef NPU_OPS_PIPELINE_ROWS_PROGRAM_H_
#define NPU_OPS_PIPELINE_ROWS_PROGRAM_H_

#include "npu_ops/pipeline/parameters.h"
#include "npu_ops/wiring.h"

namespace npu_ops::pipeline::rows {

// The first two loops go along the row, and the next three over the rows. A core takes one run of
// bands at a time, and one part of their pieces.
enum Loop : uint8_t { kInner, kOuter, kBand, kSecond, kThird, kRun, kPart, kLoops };
constexpr int32_t kSlabLoops = kBand + 1;  // the loops along which a slab may be longer than 1

// When a pass, a command or a copy takes place: every bit that is set must hold.
enum When : uint8_t {
  kAlways = 0,
  kCoreStarts = 1,
  kFirstBand = 2,  // of a run
  kLaterBand = 4,
  kLastBand = 8,
  kFirstPart = 16,
  kFirstPiece = 32,  // of a pass
  kLastPiece = 64,
  kStashCloses = 128,  // the stash is full, or the pass ends
};

__aicore__ inline bool Holds(uint32_t when, uint32_t now) { return (when & ~now) == 0; }

// The lanes that a command or a copy covers.
struct Shape {
  int32_t lines, width, pitch;
  int32_t lanes;  // up to the last, in whole repeats

  __aicore__ static inline Shape Of(int32_t lines, int32_t width, int32_t pitch) {
    return {lines, width, pitch, RoundUp((lines - 1) * pitch + width, kRepeatLanes)};
  }
  __aicore__ static inline Shape OfLine(int32_t width) {
    return Of(1, width, RoundUp(width, kBlockLanes));
  }
};

// A value that is spread covers a whole slab even if this one is short, so later slabs can use it.
enum ShapeName : uint8_t {
  kSlab,
  kOneLine,
  kOnePerLine,
  kOnePerRow,
  kOneValue,
  kWholeSlab,
  kWholeSlabAsLine,
  kWholeBand,  // a value for each row
  kStash,      // a line for each piece so far, with its reduction of each row
  kParts,      // the same for each part
  kShapes,
};

// Where a command finds a tensor: a base, and above that an offset in blocks.
using Place = uint16_t;
constexpr int32_t kOffsetBits = 13;
enum Base : uint8_t {
  kWork,
  kIn,
  kOut,
  kKept,       // the work buffer, a tile further for each piece
  kFolded,     // the work buffer, `folded_pitch` further for each piece
  kStashLine,  // the work buffer, a line of a stash further for each piece in it
  kBases,
};

// Each comment lists the command's argument, if it has one, and then its places.
enum Code : uint8_t {
  kFill,          // input: to
  kRamp,          // to: the byte offsets 0, 4, 8...
  kNumberLanes,   // to: each lane's position along its row, in the first piece
  kPosition,      // to, those positions
  kWiden,         // dtype: to, from, its scratch, and the ramp if it needs one
  kNarrow,        // dtype: to, from, its scratch
  kSpread,        // a Spreading plus an Arithmetic: to, from, scratch, and the left operand
  kExponential,   // to, which is also the source. An argument of 1 keeps subnormals on a 950
  kApply,         // action: a StageCounts, and then as many places as that says
  kReduceAlong,   // Combiner: to, from, scratch. Gives a value for each line
  kReduceAcross,  // Combiner: to, from, scratch. Gives one line
  kCombine,       // Arithmetic: to, and two sources
  kCount,         // Counting: to, which gets the number of a row's elements
  kClamp,         // to, from: the nearest finite number
  kShift,         // to, from: 0 for an infinity
};

enum Arithmetic : uint8_t { kCopy, kPlus, kMinus, kTimes, kOver, kSize };  // the last is |a|
enum Counting : uint8_t { kOfPiece, kOfRow };
enum Spreading : uint8_t { kFromLine = 0, kFromValues = 8 };

// The places of a stage are its inputs, its outputs, its temporaries and the tile of its guard.
struct StageCounts {
  uint16_t word;

  __aicore__ static inline StageCounts Of(int32_t inputs, int32_t outputs, int32_t temporaries,
                                          bool guarded) {
    return {static_cast<uint16_t>(inputs | outputs << 5 | temporaries << 9 | guarded << 14)};
  }
  __aicore__ inline int32_t Inputs() const { return word & 31; }
  __aicore__ inline int32_t Outputs() const { return word >> 5 & 15; }
  __aicore__ inline int32_t Temporaries() const { return word >> 9 & 31; }
  __aicore__ inline bool IsGuarded() const { return word >> 14 != 0; }
};

// A view of one command among the program's words.
struct Command {
  static constexpr int32_t kHeader = 2;
  const uint16_t* words;

  __aicore__ static inline void Write(uint16_t* words, uint32_t when, int32_t size, int32_t code,
                                      int32_t shape, int32_t argument) {
    words[0] = static_cast<uint16_t>(when | size << 8);
    words[1] = static_cast<uint16_t>(code | shape << 4 | argument << 8);
  }
  __aicore__ inline uint32_t Condition() const { return words[0] & 255; }
  __aicore__ inline int32_t Size() const { return words[0] >> 8; }
  __aicore__ inline int32_t Operation() const { return words[1] & 15; }
  __aicore__ inline int32_t ShapeIndex() const { return words[1] >> 4 & 15; }
  __aicore__ inline int32_t Argument() const { return words[1] >> 8; }
  __aicore__ inline const Place* Places() const { return words + kHeader; }
};

// A view of one pass, whose commands follow its header.
struct Pass {
  static constexpr int32_t kHeader = 4;
  const uint16_t* words;

  // `copies` has a bit for each transfer.
  __aicore__ static inline void Write(uint16_t* words, uint32_t when, bool has_one_piece,
                                      int32_t size, uint32_t copies) {
    words[0] = static_cast<uint16_t>(when | has_one_piece << 8);
    words[1] = static_cast<uint16_t>(size);
    words[2] = static_cast<uint16_t>(copies);
    words[3] = static_cast<uint16_t>(copies >> 16);
  }
  __aicore__ inline uint32_t Condition() const { return words[0] & 255; }
  __aicore__ inline bool HasOnePiece() const { return words[0] >> 8 != 0; }
  __aicore__ inline const uint16_t* End() const { return words + words[1]; }
  __aicore__ inline uint32_t Copies() const { return words[2] | uint32_t{words[3]} << 16; }
};

// An operand's copies. They come in this order: the inputs, the reductions that earlier steps left
// for each part, the outputs, and the reductions that this step leaves.
struct Transfer {
  uint64_t address;       // or a scalar's bits
  int64_t steps[kLoops];  // in bytes, for one turn of each loop
  uint32_t line_stride;   // in bytes
  uint16_t lines;         // or 0 for as many as its shape has
  Offset slot;
  uint8_t shape, when, element_bytes, bypasses_l2;
  uint32_t unused;
};

struct alignas(8) Header {
  int64_t counts[kLoops];  // of each loop's turns
  Cut runs, parts;         // of the bands, and of the pieces
  int64_t units;           // the runs times the parts, for each turn of kSecond and kThird
  int32_t extents[kSlabLoops], last_extents[kSlabLoops];
  int32_t pitch;
  int32_t row_pitch;     // between the lines of a stash
  int32_t kept_pitch;    // for kKept
  int32_t folded_pitch;  // for kFolded
  int32_t stash_lines;
  // What a position along the row grows by.
  int32_t lane_step, line_step, piece_steps[kBand];
  int32_t in_bytes, out_bytes, work_bytes;
  int32_t mask_bytes;
  float row_length;
  uint16_t words;  // that the program has
  Offset masks;    // the stages' own, and then the two of a guard
  uint8_t mask_count;
  uint8_t width_loop, line_loop;
  uint8_t result_type;
  uint8_t fills_padding;  // so that what was left in UB does not choose a stage's path
};

// Any one pass fits in so many words. A program of several passes that does not is cut into steps.
__aicore__ constexpr int32_t ProgramRoom(int32_t outputs, int32_t actions, int32_t wires) {
  return 16 * (1 + outputs + actions) + 32 * wires;
}

template <typename Kernel>
struct Parameter {
  Header header;
  float attributes[AttributeRoom(Kernel::kAttributes)];
  Transfer transfers[Kernel::kInputs + Kernel::kOutputs + 2];
  uint16_t program[ProgramRoom(Kernel::kOutputs, kWiring<Kernel>.action_count,
                               kWiring<Kernel>.wire_count)];
};

// A parameter, whatever its kernel.
struct Step {
  const Header& header;
  const float* attributes;
  const Transfer* transfers;
  const uint16_t* program;
  int32_t inputs;
};

template <typename Kernel>
__aicore__ inline Step ViewOf(const Parameter<Kernel>& parameter) {
  return {parameter.header, parameter.attributes, parameter.transfers, parameter.program,
          Kernel::kInputs};
}

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_PROGRAM_H_
