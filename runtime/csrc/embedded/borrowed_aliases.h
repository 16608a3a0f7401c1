// Making and destroying a CPU alias costs as much as a small op. So each thread keeps two, and
// points them at the operands of one call after another.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

namespace npu_ops::embedded {

// One object serves one call, whose CPU kernel changes no operand's shape or storage. Unlike
// HostAliases, it does not show that two operands share a storage.
class BorrowedAliases {
 public:
  BorrowedAliases();
  ~BorrowedAliases();
  BorrowedAliases(const BorrowedAliases&) = delete;
  BorrowedAliases& operator=(const BorrowedAliases&) = delete;

  // `operand` must outlive this object. A CPU tensor or a number passes through.
  const at::Tensor& ToHost(const at::Tensor& operand);
  static const at::Scalar& ToHost(const at::Scalar& number) { return number; }

 private:
  using Aliases = std::array<at::Tensor, 2>;

  // The thread's own are taken out while in use, so a nested call makes new ones.
  Aliases& home_;
  Aliases aliases_;
  std::array<const at::Tensor*, 2> operands_;
  size_t used_ = 0;
};

}  // namespace npu_ops::embedded
