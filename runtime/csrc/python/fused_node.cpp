// The node that a fused function leaves in the autograd graph. It keeps the saved tensors, and
// npu_ops._fuse.functions.gradients works out the gradients.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>

#include "python/conversions.h"
#include "python/module.h"
#include "torch_compat.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

// Tells whether a tensor has been updated in place, without keeping its memory.
class Watch {
 public:
  explicit Watch(const at::Tensor& tensor)
      : counter_(tensor.unsafeGetTensorImpl()->version_counter()), version_(Version()) {}

  bool IsOverwritten() const { return Version() != version_; }

 private:
  uint32_t Version() const { return counter_.enabled() ? counter_.current_version() : 0; }

  c10::VariableVersion counter_;
  uint32_t version_;
};

class FusedNode final : public torch::autograd::Node {
  using variable_list = torch::autograd::variable_list;

 public:
  FusedNode(std::string function, py::object backward, const Tensors& inputs, const Tensors& saved,
            size_t unsaved_in_eager)
      : function_(std::move(function)), backward_(backward.release().ptr()) {
    torch::autograd::edge_list edges;
    edges.reserve(inputs.size());
    for (const at::Tensor& input : inputs) {
      edges.push_back(torch::autograd::impl::gradient_edge(input));
    }
    set_next_edges(std::move(edges));
    for (const at::Tensor& tensor : saved) {
      saved_.emplace_back(tensor, false);
      // Under hooks, as in a checkpoint, torch looks for no overwrite. That stays so for what its
      // own backward would have saved, but a program has no reason to leave the rest alone.
      if (saved_.size() <= unsaved_in_eager || !saved_.back().has_hooks()) {
        watches_.emplace_back(tensor);
      }
    }
  }
  ~FusedNode() override { DropBackward(); }

  std::string name() const override { return "FusedBackward"; }

  void release_variables() override {
    if (saved_.empty()) return;  // as with torch's nodes, it can then run again
    {
      const std::lock_guard lock(mutex_);
      for (auto& variable : saved_) variable.reset_data();
      watches_.clear();
    }
    DropBackward();
  }

 private:
  variable_list apply(variable_list&& upstream) override {
    Tensors saved;
    {
      const std::lock_guard lock(mutex_);
      TORCH_CHECK(std::ranges::none_of(watches_, &Watch::IsOverwritten), "npu_ops: a tensor that ",
                  function_, " needs for its gradients has been modified by an inplace operation. ",
                  "A fused function computes them from its arguments: pass it a clone, or write ",
                  "`h = h + f(h)` for `h += f(h)`");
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

  std::string function_;
  PyObject* backward_;
  c10::SmallVector<Watch, 4> watches_;
  c10::SmallVector<torch::autograd::SavedVariable, 4> saved_;
};

// Makes `results` depend on `inputs`. `backward` takes the saved tensors, the upstream gradients,
// and for each input whether its gradient is wanted. `saved` starts with the tensors that torch's
// own backward would not have saved.
void Record(std::string function, py::object backward, py::handle inputs, py::handle saved,
            size_t unsaved_in_eager, py::handle results) try {
  const auto node =
      compat::MakeNode<FusedNode>(std::move(function), std::move(backward), FromPython(inputs),
                                  FromPython(saved), unsaved_in_eager);
  for (const at::Tensor& result : FromPython(results)) torch::autograd::set_history(result, node);
} catch (python_error& error) {  // from a hook on saving; an older torch does not translate it
  error.restore();
  throw py::error_already_set();
}

}  // namespace

void BindFusedNode(py::module_& module) {
  module.attr("FusedNode") = MakeNodeType<FusedNode>("FusedBackward");
  module.def("record_fused", Record);
  py::class_<Watch>(module, "Watch")
      .def(py::init([](py::handle tensor) { return Watch(THPVariable_Unpack(tensor.ptr())); }))
      .def("is_overwritten", &Watch::IsOverwritten);
}

}  // namespace npu_ops::python
