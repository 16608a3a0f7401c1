// Private formats, and the graph operators that torch_npu runs, most of which convert or copy them.
#include <cmath>
#include <cstring>

#include "acl/acl_op_compiler.h"
#include "tensor.h"

struct aclTensorDesc {
  aclDataType dtype;
  stand_in::Sizes sizes, stored_sizes;
  aclFormat format;
};

struct aclDataBuffer {
  std::byte* data;
  size_t size;
};

struct aclopAttr {};

namespace stand_in {
namespace {

int64_t Flatten(const Sizes& index, const Sizes& sizes) {
  int64_t position = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    position = position * sizes[axis] + index[axis];
  return position;
}

// An element's index in the storage of a tensor of this format.
Sizes StoredIndex(const aclTensorDesc& tensor, Sizes index) {
  if (tensor.format == ACL_FORMAT_NC1HWC0) {
    if (index.size() < 4) index.insert(index.begin(), 0);  // fewer axes are C, CH or CHW
    index.resize(4);
    const int64_t block = tensor.stored_sizes.back();
    return {index[0], index[1] / block, index[2], index[3], index[1] % block};
  }
  if (tensor.format == ACL_FORMAT_FRACTAL_NZ) {
    if (index.size() < 2) index.resize(2);
    const int64_t row = index.end()[-2], column = index.back();
    const int64_t height = tensor.stored_sizes.end()[-2], width = tensor.stored_sizes.back();
    index.resize(index.size() - 2);
    index.insert(index.end(), {column / width, row / height, row % height, column % width});
    return index;
  }
  Require(tensor.format == ACL_FORMAT_ND || tensor.format == ACL_FORMAT_NCHW,
          "the stand-in lacks format " + std::to_string(tensor.format));
  return index;
}

// Whether the storage is that of a whole tensor of these sizes.
bool Holds(const aclTensorDesc& tensor, Sizes sizes) {
  for (int64_t& size : sizes) --size;
  const Sizes last = StoredIndex(tensor, sizes), &stored = tensor.stored_sizes;
  if (last.size() != stored.size()) return false;
  const int padded =
      tensor.format == ACL_FORMAT_FRACTAL_NZ ? 2 : tensor.format == ACL_FORMAT_NC1HWC0;
  return std::equal(last.begin(), last.end() - padded, stored.begin(),
                    [](int64_t index, int64_t size) { return index + 1 == size; });
}

// Identity takes its output's shape from its input, and so converts a whole storage.
Task Convert(const aclTensorDesc& in, const std::byte* from, const aclTensorDesc& out,
             std::byte* to) {
  Require(in.dtype == out.dtype && Holds(out, in.sizes), "Identity keeps shape and dtype");
  return [=, size = ElementSize(in.dtype)] {
    ForEachIndex(in.sizes, [&](const Sizes& index) {
      const int64_t source = Flatten(StoredIndex(in, index), in.stored_sizes);
      const int64_t target = Flatten(StoredIndex(out, index), out.stored_sizes);
      std::memmove(Backing(to + target * size, size), Backing(from + source * size, size), size);
    });
  };
}

// Like the aclnn operators, this computes in double and says nothing of CANN's accuracy.
Task Gelu(const Tensor& out, const Tensor& in) {
  return [=] {
    ForEachIndex(in.sizes, [&](const Sizes& index) {
      const double x = Load(in.dtype, in.At(index)).real();
      Store(out.dtype, out.At(index), x * std::erfc(-x * M_SQRT1_2) / 2);
    });
  };
}

// Four inputs describe a view: its storage, and in host memory its sizes, strides and offset.
Tensor View(aclDataType dtype, const aclDataBuffer* const inputs[]) {
  const auto numbers = [&](int i) {
    const auto* first = reinterpret_cast<const int64_t*>(inputs[i]->data);
    return Sizes(first, first + inputs[i]->size / sizeof *first);
  };
  return {dtype, numbers(1), numbers(2), inputs[0]->data + numbers(3)[0] * ElementSize(dtype)};
}

Tensor DenseLike(Tensor tensor, const std::byte* data) {
  int64_t stride = 1;
  for (size_t axis = tensor.sizes.size(); axis-- > 0; stride *= tensor.sizes[axis]) {
    tensor.strides[axis] = stride;
  }
  tensor.data = data;
  return tensor;
}

}  // namespace

extern "C" {

aclTensorDesc* aclCreateTensorDesc(aclDataType dtype, int rank, const int64_t* sizes,
                                   aclFormat format) {
  return new aclTensorDesc{dtype, {sizes, sizes + rank}, {sizes, sizes + rank}, format};
}

aclError aclSetTensorFormat(aclTensorDesc* tensor, aclFormat format) {
  return Call(__func__, [&] { tensor->format = format; });
}

aclError aclSetTensorShape(aclTensorDesc* tensor, int rank, const int64_t* sizes) {
  return Call(__func__, [&] { tensor->stored_sizes.assign(sizes, sizes + rank); });
}

aclDataType aclGetTensorDescType(const aclTensorDesc* tensor) { return tensor->dtype; }
aclFormat aclGetTensorDescFormat(const aclTensorDesc* tensor) { return tensor->format; }
size_t aclGetTensorDescNumDims(const aclTensorDesc* tensor) { return tensor->sizes.size(); }

aclError aclGetTensorDescDimV2(const aclTensorDesc* tensor, size_t axis, int64_t* size) {
  return *size = tensor->sizes.at(axis), ACL_SUCCESS;
}

aclDataBuffer* aclCreateDataBuffer(void* data, size_t size) {
  return new aclDataBuffer{static_cast<std::byte*>(data), size};
}

void aclDestroyTensorDesc(const aclTensorDesc* tensor) { delete tensor; }
aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) { return delete buffer, ACL_SUCCESS; }

aclopAttr* aclopCreateAttr() {
  static aclopAttr ignored;
  return &ignored;
}

aclError aclopCompileAndExecute(const char* name, int, const aclTensorDesc* const inputs[],
                                const aclDataBuffer* const input_data[], int,
                                const aclTensorDesc* const outputs[],
                                aclDataBuffer* const output_data[], const aclopAttr*,
                                aclopEngineType, aclopCompileType, const char*,
                                aclrtStream stream) {
  return Call(__func__, [&] {
    const std::string type = name;
    const aclDataType dtype = inputs[0]->dtype;
    std::byte* out = output_data[0]->data;
    if (type == "Identity") {
      Enqueue(stream, Convert(*inputs[0], input_data[0]->data, *outputs[0], out));
    } else if (type == "AsStrided") {
      const Tensor view = View(dtype, input_data);
      Enqueue(stream, CopyElements(DenseLike(view, out), view));
    } else if (type == "Gelu") {
      const Tensor shape{dtype, inputs[0]->sizes, Sizes(inputs[0]->sizes.size()), nullptr};
      Enqueue(stream, Gelu(DenseLike(shape, out), DenseLike(shape, input_data[0]->data)));
    } else {
      Require(type == "ViewCopy", "the stand-in lacks " + type);
      Enqueue(stream, CopyElements(View(dtype, input_data), View(dtype, input_data + 4)));
    }
  });
}

}  // extern "C"
}  // namespace stand_in
