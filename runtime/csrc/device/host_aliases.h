// Shows npu tensors to CPU code as CPU tensors on the same memory, and brings the results back.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace npu_ops::device {

// One object serves one call. Within it, what is one tensor or one storage on the device is one on
// the host too, so torch's identity and overlap checks see what they would on the CPU.
class HostAliases {
 public:
  // Tensors of other devices pass through. An alias keeps its npu storage alive.
  at::Tensor ToHost(const at::Tensor& tensor);

  // Gives the npu tensors whatever memory, shape or storage the CPU code gave their aliases.
  void WriteBack();

  // The npu tensor that `host` stands for, or else a new one that takes over its memory.
  at::Tensor ToDevice(const at::Tensor& host);

 private:
  struct StoragePair {
    c10::Storage npu;
    c10::Storage host;
  };
  struct TensorPair {
    at::Tensor npu;
    at::Tensor host;
  };

  c10::Storage ToHost(const c10::Storage& npu);
  c10::Storage ToDevice(const c10::Storage& host);

  c10::SmallVector<StoragePair, 4> storages_;
  c10::SmallVector<TensorPair, 4> tensors_;
};

}  // namespace npu_ops::device
