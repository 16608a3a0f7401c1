#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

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

}  // namespace npu_ops::embedded
