// A list of at most N elements, held in place. Launches are built on every call, so the places
// that it does not use are neither initialised nor copied.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <type_traits>

namespace npu_ops {

template <typename T, int N>
class BoundedList {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit BoundedList(int size) : size_(size) {
    std::uninitialized_default_construct_n(items_, size);
  }
  BoundedList(const BoundedList& other) { *this = other; }
  BoundedList& operator=(const BoundedList& other) {
    size_ = other.size_;
    std::copy_n(other.items_, size_, items_);
    return *this;
  }

  int size() const { return size_; }
  T& operator[](size_t index) { return items_[index]; }
  const T& operator[](size_t index) const { return items_[index]; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }

 private:
  int size_;
  union {
    T items_[N];
  };
};

}  // namespace npu_ops
