// A bounded table of results, for work that takes longer than a small launch does.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace npu_ops::planner {

using Key = std::vector<int64_t>;

template <typename Value>
class Remembered {
 public:
  // The reference lasts until the next call.
  template <typename Make>
  const Value& Get(Key key, Make make) {
    if (const auto known = recent_.find(key); known != recent_.end()) return known->second;
    auto old = older_.extract(key);
    if (recent_.size() == kGeneration) {
      older_.swap(recent_);
      recent_.clear();
    }
    if (old) return recent_.insert(std::move(old)).position->second;
    return recent_.emplace(std::move(key), make()).first->second;
  }

 private:
  // Whatever is not asked for during a whole generation is forgotten.
  static constexpr size_t kGeneration = 256;
  std::map<Key, Value> recent_, older_;
};

}  // namespace npu_ops::planner
