#include "planner/wrappers.h"

#include <utility>

namespace npu_ops::planner {
namespace {

using Floats = pipeline::Guard::Floats;

struct Records {
  template <typename... Sources>
  static void Issue(bool keeps_subnormals, const Floats& dst, int32_t count,
                    const Sources&... sources) {
    checked::Issue({}, sizeof...(Sources) == 2 ? NPU_OPS_OP_DIV : NPU_OPS_OP_SQRT,
                   {dst, sources...}, count, keeps_subnormals);
  }
};

}  // namespace

void KeepSubnormals(const NpuOpsPort& port, const NpuOpsInstruction& record,
                    const pipeline::Guard* guard) {
  const NpuOpsPort outer = std::exchange(checked::port, port);
  const auto tensor = [&](int index) { return Floats(record.tensors[index]); };
  if (record.opcode == NPU_OPS_OP_DIV) {
    guard->Divide<Records>(tensor(0), tensor(1), tensor(2), record.count);
  } else if (record.opcode == NPU_OPS_OP_SQRT) {
    guard->TakeRoot<Records>(tensor(0), tensor(1), record.count);
  } else {
    NpuOpsInstruction keeping = record;
    keeping.scalar = kKeepsSubnormals;
    port.issue(port.machine, &keeping);
  }
  checked::port = outer;
}

}  // namespace npu_ops::planner
