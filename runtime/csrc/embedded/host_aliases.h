// Shows npu tensors to CPU code as CPU tensors on the same memory, and brings the results back.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

namespace npu_ops::embedded {

// What a tensor's keys say of its values.
inline constexpr c10::DispatchKeySet kLazyBits({c10::DispatchKey::Conjugate,
                                                c10::DispatchKey::Negative,
                                                c10::DispatchKey::ZeroTensor});

void CopyGeometry(const at::Tensor& from, const at::Tensor& to);

// The memory of an npu storage, labelled as the CPU's. It keeps that storage alive.
c10::DataPtr SharedMemoryOf(const c10::Storage& npu);

// One object serves one call. Within it, what is one tensor or one storage on the device is one on
// the host too, so torch's identity and overlap checks see what they would on the CPU.
class HostAliases {
 public:
  // New results belong to `device`.
  explicit HostAliases(c10::Device device) : device_(device) {}
  c10::Device device() const { return device_; }

  // Tensors of other devices pass through. An alias keeps its npu storage alive.
  at::Tensor ToHost(const at::Tensor& tensor);

  // Gives the npu tensors whatever memory, shape, storage or version the CPU code gave their
  // aliases.
  void WriteBack();

  // The npu tensor that `host` stands for, or else a new one that takes over its memory.
  at::Tensor ToDevice(const at::Tensor& host);
  // The same, but a tensor that nothing else refers to becomes the npu tensor, which is quicker.
  at::Tensor MoveToDevice(at::Tensor host);

 private:
  // Pairs that can be found by either side, quickly even when a list has thousands of tensors.
  template <typename T>
  class Pairs {
   public:
    struct Pair {
      T npu;
      T host;
    };

    const Pair* Find(const T& side) const;
    const Pair& Add(T npu, T host);
    auto begin() const { return pairs_.begin(); }
    auto end() const { return pairs_.end(); }

   private:
    static constexpr size_t kFew = 8;

    c10::SmallVector<Pair, kFew> pairs_;
    // Of the pairs after the first few.
    std::unique_ptr<ska::flat_hash_map<const void*, size_t>> positions_;
  };

  c10::Storage ToHost(const c10::Storage& npu);
  c10::Storage ToDevice(const c10::Storage& host);

  c10::Device device_;
  Pairs<c10::Storage> storages_;
  Pairs<at::Tensor> tensors_;
};

}  // namespace npu_ops::embedded
