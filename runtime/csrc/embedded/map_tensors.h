#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include "embedded/device.h"

namespace npu_ops::embedded {

// `value` with each tensor replaced by `map(tensor)`, in lists of any depth too.
template <typename Map>
c10::IValue MapTensors(const c10::IValue& value, const Map& map) {
  if (value.isTensor()) return map(value.toTensor());
  if (!value.isList() || value.isIntList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  mapped.reserve(value.toListRef().size());
  for (const c10::IValue& element : value.toListRef()) mapped.push_back(MapTensors(element, map));
  return mapped;
}

// Whether `test` holds for a defined tensor among `values`, in lists of any depth too.
template <typename Test>
bool AnyTensor(c10::ArrayRef<c10::IValue> values, const Test& test) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() ? value.toTensor().defined() && test(value.toTensor())
                         : value.isList() && AnyTensor(value.toListRef(), test)) {
      return true;
    }
  }
  return false;
}

// That of the first npu tensor, or else the one that a factory names, or else the current one.
inline c10::Device DeviceOfCall(c10::ArrayRef<c10::IValue> arguments) {
  c10::Device device(c10::kCPU);
  const auto on_npu = [&](const at::Tensor& t) { return (device = t.device()).is_privateuseone(); };
  if (AnyTensor(arguments, on_npu)) return device;
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().is_privateuseone()) {
      return Npu(value.toDevice().index());
    }
  }
  return Npu();
}

}  // namespace npu_ops::embedded
