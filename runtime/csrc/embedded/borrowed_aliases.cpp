#include "embedded/borrowed_aliases.h"

#include <c10/core/InferenceMode.h>

#include "embedded/host_aliases.h"

namespace npu_ops::embedded {
namespace {

thread_local std::array<at::Tensor, 2> spare_aliases;

}  // namespace

BorrowedAliases::BorrowedAliases() : home_(spare_aliases), aliases_(std::move(home_)) {}

BorrowedAliases::~BorrowedAliases() {
  for (size_t i = 0; i < used_; ++i) {
    // A kernel that was registered from Python may have kept the alias, which is then its own.
    if (aliases_[i].use_count() == 1 && aliases_[i].storage().unique()) continue;
    aliases_[i].storage().set_data_ptr_noswap(SharedMemoryOf(operands_[i]->storage()));
    aliases_[i].reset();
  }
  home_ = std::move(aliases_);
}

const at::Tensor& BorrowedAliases::ToHost(const at::Tensor& operand) {
  if (operand.is_cpu()) return operand;
  at::Tensor& alias = aliases_.at(used_);
  if (!alias.defined() || alias.dtype() != operand.dtype()) {
    const c10::InferenceMode usable_anywhere(false);
    c10::Storage storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, c10::kCPU));
    alias = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), operand.dtype());
  }
  alias.storage().set_data_ptr_noswap({operand.storage().mutable_data(), c10::kCPU});
  alias.storage().set_nbytes(operand.storage().nbytes());
  if (alias.sizes() != operand.sizes() || alias.strides() != operand.strides() ||
      alias.storage_offset() != operand.storage_offset()) {
    CopyGeometry(operand, alias);
  }
  operands_[used_++] = &operand;
  return alias;
}

}  // namespace npu_ops::embedded
