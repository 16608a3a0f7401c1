"""Definitions that do not fit, tried with the installed ops' kernels. They must change nothing."""

import types

import npu_ops
import npu_ops_hypot  # noqa: F401
import npu_ops_oneslike  # noqa: F401
import npu_ops_sqrt  # noqa: F401
import pytest
import torch
from npu_ops import _ops, _source
from npu_ops._ops import aten
from npu_ops.authoring import define_custom_op, define_op
from npu_ops_testing._card_language import find_faults
from torch._subclasses import FakeTensorMode


@pytest.fixture
def nothing_changes():
    def state():
        registered = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
        return _ops.imported(), sorted(registered), len(torch._C._dispatch_get_all_op_names())

    before = state()
    yield
    assert state() == before


@pytest.mark.usefixtures("nothing_changes")
@pytest.mark.parametrize(
    ("package", "options", "message"),
    [
        ("sqrt", {"aten": "round"}, "must have 1 inputs, 1 outputs and 1 attributes"),
        ("sqrt", {"aten": "leaky_relu"}, "negative_slope.* and 1 attributes"),
        ("sqrt", {"aten": "frexp"}, "2 outputs"),
        ("sqrt", {"aten": "hypot"}, "not an elementwise op of 1 operands"),
        ("sqrt", {"aten": "nonsense"}, "torch has no op named aten::nonsense"),
        ("sqrt", {"aten": "t"}, "not an elementwise op"),
        ("sqrt", {"aten": "fliplr"}, "not an elementwise op"),
        ("sqrt", {"aten": "poisson"}, "not an elementwise op"),
        ("sqrt", {"aten": "exp", "gradients": [torch.mul] * 2}, "there must be 1 of them"),
        ("sqrt", {"aten": "exp", "gradients_from_result": [torch.mul]}, "as many gradients"),
        ("hypot", {"aten": "gt", "gradients": [torch.mul] * 2}, "no floating-point result"),
        ("hypot", {"aten": "polar"}, "must have the operands' dtype"),
        ("hypot", {"aten": "mm"}, "not an elementwise op"),
        ("hypot", {"aten": "exp"}, "not an elementwise op of 2 operands"),
        ("oneslike", {"aten": "exp"}, "serves a factory like ones_like"),
    ],
)
def test_an_aten_op_that_does_not_fit(package, options, message):
    with pytest.raises(ValueError, match=f"npu_ops_{package}: .*{message}"):
        define_op(f"npu_ops_{package}", **options)
    with npu_ops.trace() as trace:
        assert torch.round(torch.tensor([9.0], device="npu")).tolist() == [9]
    assert trace.launches == []


@pytest.mark.usefixtures("nothing_changes")
@pytest.mark.parametrize(
    ("schema", "reference", "message"),
    [
        ("mine::f(Tensor x", torch.exp, "is not a schema"),
        ("f(Tensor x) -> Tensor", torch.exp, "in your own namespace"),
        ("aten::f(Tensor x) -> Tensor", torch.exp, "in your own namespace"),
        ("mine::f(Tensor(a!) x) -> Tensor", torch.exp, "`x` must be"),
        ("mine::f(Tensor x, str mode) -> Tensor", torch.exp, "`mode` must be"),
        ("mine::f(Tensor out) -> Tensor", torch.exp, "`out` is kept"),
        ("mine::f(float x) -> Tensor", torch.exp, "1 to 8 tensors"),
        (f"mine::f(Tensor x, int {', int '.join('abcdefghi')}) -> Tensor", torch.exp, "9 numbers"),
        ("mine::f(Tensor x) -> ()", torch.exp, "1 to 4 new tensors"),
        ("mine::f(Tensor x, Tensor y) -> Tensor", torch.add, "must have 2 inputs"),
        ("mine::f(Tensor x) -> Tensor", torch.frexp, "its reference gives 2 results"),
        ("mine::f(Tensor x) -> Tensor", lambda x: x.cumsum(1), "not an elementwise op"),
        ("mine::f(Tensor x) -> Tensor", torch.Tensor.half, "must have the operands' dtype"),
        ("mine::f(Tensor x) -> Tensor", torch.signbit, "no floating-point result"),
    ],
)
def test_a_custom_op_that_does_not_fit(schema, reference, message):
    with pytest.raises(ValueError, match=message):
        define_custom_op("npu_ops_sqrt", schema=schema, reference=reference)


@pytest.mark.parametrize(
    ("name", "arity", "attributes", "results"),
    [
        ("special.xlog1py", 2, [], [None]),
        ("logit", 1, ["eps"], [None]),
        ("polygamma", 1, ["n"], [None]),
        ("addcmul", 3, ["value"], [None]),
        ("clamp", 1, ["min", "max"], [None]),
        ("elu_backward", 2, ["alpha", "scale", "input_scale", "is_result"], [None]),
        ("gelu", 1, [], [None]),
        ("frexp", 1, [], [None, torch.int32]),
        ("gt", 2, [], [torch.bool]),
    ],
)
def test_an_interface_is_found_whatever_mode_the_importer_is_in(name, arity, attributes, results):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.device("meta"), torch.autocast("cpu"), FakeTensorMode():
        found = aten.describe(name)
    assert (found.arity, [each.name for each in found.attributes]) == (arity, attributes)
    assert found.results == results
    assert found.principal.node_name.endswith(("Backward0", "Backward1")) == (name != "gt")
    assert torch.equal(torch.get_rng_state(), state)


def kernel_of(folder, body, before=""):
    (folder / "kernel.h").write_text(f"""#pragma once
#include <npu_ops/arithmetic.h>
{before}
struct Kernel : npu_ops::Elementwise {{
  template <typename T>
  __aicore__ static inline void Compute(const npu_ops::Tile<T>& tile) {{
    T factor = tile.attribute[0];
    {body}
    AscendC::Muls(tile.output[0], tile.input[0], factor, tile.count);
  }}
}};
""")
    return types.SimpleNamespace(source=_source.read(folder), type_name="Kernel", fills=False)


def test_an_ops_own_headers_are_inlined_once_each(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/half.h").write_text(
        '#pragma once\n#include "../both.h"\nconstexpr float kHalf = 0.5;'
    )
    (tmp_path / "parts/third.h").write_text('#pragma once\n  #  include "half.h"  // beside it\n')
    (tmp_path / "both.h").write_text(
        "#pragma once\n#include <parts/half.h>\n#include <parts/third.h>\n"
    )
    includes = '#if 0\n#include "both.h"\n#endif\n#include <both.h>\n#include "parts/third.h"'
    kernel = kernel_of(
        tmp_path, "constexpr double kFolded = 0.1; factor *= kHalf * T{kFolded};", includes
    )
    remaining = [line for line in kernel.source.splitlines() if "include" in line]
    assert remaining == ['#include "npu_ops/arithmetic.h"']
    assert find_faults([kernel]) == []


@pytest.mark.parametrize(
    ("before", "body", "message"),
    [
        ("#include <vector>", "std::vector<T> values(1, factor);", "std::vector<T> values"),
        ("#include <cmath>", "factor = std::exp(factor);", "std::exp(factor)"),
        ("", "double wide = 1; factor = wide;", "a card has no double"),
        ("", "factor = factor * 0.1;", "'float' to 'double'"),
        ("", "factor = static_cast<double>(factor);", "a card has no double"),
        ("", "factor = *new T(2);", "new T(2)"),
        ("inline float Twice(float x) { return x + x; }", "factor = Twice(factor);", "Twice"),
        ('#include "../elsewhere.h"', "", "'../elsewhere.h' file not found"),
        ("", "__gm__ T* far = &factor;", "__gm__ T* far"),
    ],
)
def test_what_a_card_cannot_compile_is_found(tmp_path, before, body, message):
    assert message in "\n".join(find_faults([kernel_of(tmp_path, body, before)]))
