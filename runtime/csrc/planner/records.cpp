#include "planner/records.h"

#include <algorithm>
#include <span>
#include <vector>

namespace npu_ops::planner {
namespace {

uintptr_t Address(const Operand& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

// `operands` are a launch's inputs or its outputs, which are numbered from `number`.
void Join(std::span<const Operand> operands, int number, int rank, Fields& fields) {
  // The most fields that fit between two of its elements. None, if it is broadcast or summed.
  const auto room = [&](const Operand& operand) {
    if (!operand.is_tensor()) return int64_t{0};
    return *std::min_element(operand.strides, operand.strides + rank);
  };
  std::vector<int> left;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (room(operands[i]) > 1) left.push_back(i);
  }
  std::ranges::sort(left, {}, [&](int i) { return Address(operands[i]); });
  while (!left.empty()) {
    const Operand& first = operands[left[0]];
    std::vector<int> record;
    for (const int i : left) {
      const Operand& next = operands[i];
      if (std::ssize(record) < room(first) && next.dtype == first.dtype &&
          Address(next) == Address(first) + record.size() * ElementSize(first.dtype) &&
          std::equal(first.strides, first.strides + rank, next.strides)) {
        record.push_back(i);
      }
    }
    for (int8_t position = 0; const int i : record) {
      fields[number + i] = {int8_t(record.size()), position++, int8_t(number + record[0])};
      std::erase(left, i);
    }
  }
}

}  // namespace

Fields FindRecords(const Launch& launch) {
  Fields fields;
  Join(launch.inputs, 0, launch.rank, fields);
  Join(launch.outputs, launch.inputs.size(), launch.rank, fields);
  return fields;
}

}  // namespace npu_ops::planner
