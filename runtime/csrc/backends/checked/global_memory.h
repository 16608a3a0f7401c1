// The tensors that a launch may touch, and which core wrote each byte of its outputs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace npu_ops::checked {

struct Region {
  enum class Use {
    kInput,
    kOutput,      // every element is written once, and nothing between them
    kWorkspace,   // an output that later steps read
    kAllocation,  // any of it may be read, or written once
  };
  struct Axis {
    int64_t size, stride;  // the stride in bytes, and not 0
  };

  std::string name;
  Use use;
  uint64_t address;
  int64_t element_bytes;
  std::vector<Axis> axes;
};

// A copy out. `finished` is the last of its core's that is known to be over.
struct Writer {
  int step, core;
  int32_t copy, finished;
};

class GlobalMemory {
 public:
  explicit GlobalMemory(int64_t host_offset = 0) : host_offset_(host_offset) {}

  void Add(Region region);
  uint8_t* Host(uint64_t address) const {
    return reinterpret_cast<uint8_t*>(address + host_offset_);
  }

  void Read(uint64_t address, int64_t bytes) const;
  void Write(uint64_t address, int64_t bytes, const Writer& writer);
  void RequireAllWritten() const;

 private:
  struct Span {
    int64_t end;
    Writer writer;
  };

  // Bytes are numbered as if the tensor were dense, so that a core's writes merge into few spans.
  struct Tensor : Region {
    int64_t extent = 0, bytes = 0;
    bool nested = true;  // if not, its axes interleave and only its bounds are checked
    std::map<int64_t, Span> written = {};

    bool Covers(uint64_t first, int64_t count) const;
    int64_t Number(uint64_t first, int64_t count) const;  // -1 if that takes in a gap
    int64_t FirstUnwritten(int64_t from) const;
    void Record(int64_t begin, int64_t end, const Writer& writer);
  };

  const int64_t host_offset_;
  std::vector<Tensor> tensors_;
};

}  // namespace npu_ops::checked
