#include "embedded/work.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "embedded/map_tensors.h"
#include "embedded/watch.h"

namespace npu_ops::embedded {
namespace {

namespace py = pybind11;

// These are set as a process starts, and never released, since a kernel may outlive Python.
py::handle limits_look, work_look, nodes_look;
const std::map<std::string, std::set<at::ScalarType>>* refused_dtypes = nullptr;
int axes_limit = 0;

bool IsCommon(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return tensor.dim() <= axes_limit &&
         (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf);
}

void LookAtLimits(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                  c10::ArrayRef<c10::IValue> results) {
  const auto dtypes = refused_dtypes->find(schema.name());
  if (dtypes == refused_dtypes->end() || results.empty() || !results[0].isTensor()) return;
  const at::Tensor& result = results[0].toTensor();
  std::vector<at::ScalarType> operands;
  bool is_refused = dtypes->second.contains(result.scalar_type());
  int64_t rank = result.dim();
  AnyTensor(arguments, [&](const at::Tensor& tensor) {
    if (!tensor.is_privateuseone()) return false;
    operands.push_back(tensor.scalar_type());
    is_refused = is_refused || dtypes->second.contains(tensor.scalar_type());
    rank = std::max(rank, tensor.dim());
    return false;
  });
  if (operands.empty() || (!is_refused && rank <= axes_limit)) return;
  const py::gil_scoped_acquire gil;
  limits_look(schema.name(), operands, result.scalar_type(), rank);
}

// Of the npu tensors in `value`, with an element that is broadcast counted once.
int64_t DistinctBytes(const c10::IValue& value) {
  int64_t total = 0;
  AnyTensor(value, [&](const at::Tensor& tensor) {
    if (!tensor.is_privateuseone()) return false;
    int64_t bytes = tensor.numel() * tensor.itemsize();
    for (int64_t axis = 0; bytes != 0 && !tensor.is_nested() && axis < tensor.dim(); ++axis) {
      if (tensor.stride(axis) == 0) bytes /= tensor.size(axis);
    }
    total += bytes;
    return false;
  });
  return total;
}

thread_local uint64_t reported_sequence = 0;
thread_local int call_depth = 0, attention_depth = 0;

bool IsAttention(const at::RecordFunction& call) {
  return std::string_view(call.name()) == "aten::_scaled_dot_product_attention_math";
}

void ReportNodes(bool within_call) {
  const uint64_t next = at::sequence_number::peek();
  if (std::exchange(reported_sequence, next) == next || !Py_IsInitialized()) return;
  const py::gil_scoped_acquire gil;
  nodes_look(next, within_call);
}

}  // namespace

void WatchLimits(std::map<std::string, std::set<at::ScalarType>> dtypes, int most_axes,
                 py::object look) {
  refused_dtypes = new auto(std::move(dtypes));
  axes_limit = most_axes;
  limits_look = look.release();
}

void WatchWork(py::object look) { work_look = look.release(); }

void WatchNodes(py::object look) {
  nodes_look = look.release();
  const auto start = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (call_depth++ == 0) ReportNodes(false);
    attention_depth += IsAttention(call);
    return nullptr;
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext*) {
    --call_depth;
    ReportNodes(true);
    attention_depth -= IsAttention(call);
  };
  at::addGlobalCallback(at::RecordFunctionCallback(start, end).scopes({at::RecordScope::FUNCTION}));
}

bool IsWithinAttention() { return attention_depth > 0; }

bool IsUnwatched(const at::Tensor& tensor) {
  return !work_look && (!limits_look || IsCommon(tensor));
}

Work::Work(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments)
    : schema_(op.schema()) {
  if (AnyTensor(arguments, std::not_fn(IsUnwatched)) || work_look) arguments_ = arguments.vec();
}

void Work::Finish(c10::ArrayRef<c10::IValue> results) const {
  if (arguments_.empty() || !Py_IsInitialized()) return;
  const bool transfers = schema_.name() == "aten::copy_" &&
                         arguments_[0].toTensor().device() != arguments_[1].toTensor().device();
  if (limits_look && !transfers && !IsWithinWatchedCall()) {
    LookAtLimits(schema_, arguments_, results);
  }
  if (!work_look) return;
  const py::gil_scoped_acquire gil;
  py::dict read;
  int64_t written = 0;
  bool writes_first = false;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const c10::Argument& argument = schema_.arguments()[i];
    const int64_t bytes = DistinctBytes(arguments_[i]);
    if (bytes != 0 && !argument.is_out()) read[argument.name().c_str()] = bytes;
    if (argument.alias_info() == nullptr || !argument.alias_info()->isWrite()) continue;
    written += bytes;
    writes_first = writes_first || arguments_[i].is(arguments_[0]);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (schema_.returns()[i].alias_info() == nullptr) {
      written += DistinctBytes(results[i]);
    } else if (!schema_.is_mutable()) {
      return;  // a view
    }
  }
  work_look(transfers ? "transfer" : schema_.name(), read, written, writes_first);
}

}  // namespace npu_ops::embedded
