// The node that a fused function leaves in the autograd graph. It keeps the saved tensors, and
// npu_ops._fuse.functions.variant works out the gradients.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "python/conversions.h"
#include "python/module.h"
#include "torch_compat.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

class FusedNode final : public torch::autograd::Node {
  using variable_list = torch::autograd::variable_list;

 public:
  FusedNode(py::object backward, const Tensors& inputs, const Tensors& saved)
      : backward_(backward.release().ptr()) {
    torch::autograd::edge_list edges;
    edges.reserve(inputs.size());
    for (const at::Tensor& input : inputs) {
      edges.push_back(torch::autograd::impl::gradient_edge(input));
    }
    set_next_edges(std::move(edges));
    for (const at::Tensor& tensor : saved) saved_.emplace_back(tensor, false);
  }
  ~FusedNode() override { DropBackward(); }

  std::string name() const override { return "FusedBackward"; }

  void release_variables() override {
    if (saved_.empty()) return;  // as with torch's nodes, it can then run again
    {
      const std::lock_guard lock(mutex_);
      for (auto& variable : saved_) variable.reset_data();
    }
    DropBackward();
  }

 private:
  variable_list apply(variable_list&& upstream) override {
    Tensors saved;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& variable : saved_) saved.push_back(variable.unpack());
    }
    const py::gil_scoped_acquire gil;
    TORCH_CHECK(backward_, torch::autograd::ERR_BACKWARD_TWICE);
    py::tuple wanted(num_outputs());
    for (size_t i = 0; i < num_outputs(); ++i) wanted[i] = py::bool_(task_should_compute_output(i));
    const auto backward = py::reinterpret_borrow<py::object>(backward_);
    Tensors gradients = FromPython(backward(ToPython(saved), ToPython(upstream), wanted));
    return {std::make_move_iterator(gradients.begin()), std::make_move_iterator(gradients.end())};
  }

  void DropBackward() {
    if (backward_ == nullptr || !Py_IsInitialized()) return;
    const py::gil_scoped_acquire gil;
    Py_CLEAR(backward_);
  }

  PyObject* backward_;
  c10::SmallVector<torch::autograd::SavedVariable, 4> saved_;
};

// Makes `results` depend on `inputs`. `backward` takes the saved tensors, the upstream gradients,
// and for each input whether its gradient is wanted.
void Record(py::object backward, py::handle inputs, py::handle saved, py::handle results) try {
  const auto node =
      compat::MakeNode<FusedNode>(std::move(backward), FromPython(inputs), FromPython(saved));
  for (const at::Tensor& result : FromPython(results)) torch::autograd::set_history(result, node);
} catch (python_error& error) {  // from a hook on saving; an older torch does not translate it
  error.restore();
  throw py::error_already_set();
}

}  // namespace

void BindFusedNode(py::module_& module) {
  module.attr("FusedNode") = MakeNodeType<FusedNode>("FusedBackward");
  module.def("record_fused", Record);
}

}  // namespace npu_ops::python
