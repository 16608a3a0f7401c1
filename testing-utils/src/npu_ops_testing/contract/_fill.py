"""The contract of a `*_like` factory."""

import os
import re
from collections.abc import Callable
from typing import Any, ClassVar

import npu_ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from npu_ops_testing.contract._compare import (
    Contract,
    assert_a_card_can_compile,
    launching,
    twins_on_cpu,
)
from npu_ops_testing.contract._inputs import (
    FLOATS,
    INTEGERS,
    each_isa,
    flushing_subnormals,
    only_on_host,
    positive,
    seeded,
    shapes,
    views,
)
from npu_ops_testing.contract._opinfo import COMPLEX, each_dtype, find_opinfo

_DTYPES = [*FLOATS, *INTEGERS, *COMPLEX, torch.uint16, torch.uint32, torch.uint64]
_DTYPES += [getattr(torch, name) for name in dir(torch) if name.startswith("float8_")]
_FORMATS = [torch.preserve_format, torch.contiguous_format, torch.channels_last]


def _raw(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu().as_strided([tensor.numel()], [1]).view(torch.uint8)


class FillContract(Contract):
    """Subclass it as `Test...`, and set `kernel` and `function`."""

    kernel: ClassVar[str]
    function: ClassVar[Callable[..., torch.Tensor]]

    def _compare(self, like: torch.Tensor, **options: Any) -> None:
        function = type(self).function
        device = torch.device(options.get("device") or like.device)
        try:
            expected = function(*twins_on_cpu([like]), **{**options, "device": "cpu"})
        except RuntimeError as error:
            with pytest.raises(type(error), match=re.escape(str(error))):
                function(like, **options)
            return
        with launching(*[self.kernel] * (device.type == "npu" and like.numel() > 0)):
            actual = function(like, **options)
        assert actual.device.type == device.type
        for attribute in ("dtype", "shape", "requires_grad"):
            assert getattr(actual, attribute) == getattr(expected, attribute)
        assert actual.stride() == expected.stride()
        assert torch.equal(_raw(actual.detach()), _raw(expected.detach()))

    @each_isa
    @pytest.mark.parametrize("dtype", _DTYPES, ids=str)
    def test_every_dtype_and_length(self, isa: str, dtype: torch.dtype) -> None:
        for length in (0, 1, 3, 31, 64, 257, 200_003):
            self._compare(torch.empty(length, dtype=dtype, device="npu"))
            self._compare(torch.empty(length, device="npu"), dtype=dtype)

    @each_isa
    def test_every_dtype_where_subnormals_are_flushed(self, isa: str) -> None:
        with flushing_subnormals():
            for dtype in _DTYPES:
                self._compare(torch.empty(257, device="npu"), dtype=dtype)

    def test_a_card_can_compile_the_source(self) -> None:
        assert_a_card_can_compile(self.kernel)

    def test_any_shapes_strides_and_options(self) -> None:
        # torch_npu has no channels_last.
        on_a_card = npu_ops.backend() == "ascend"
        formats = [each for each in _FORMATS if not (on_a_card and "channels" in str(each))]
        options = {
            "dtype": st.sampled_from(_DTYPES),
            "device": st.sampled_from(["cpu", "npu", "npu:0"]),
            "memory_format": st.sampled_from(formats),
        }

        @seeded
        @given(st.data(), st.fixed_dictionaries({}, optional=options), st.booleans())
        def check(data: st.DataObject, chosen: dict[str, Any], from_cpu: bool) -> None:
            like = data.draw(views(data.draw(shapes()), torch.float32))
            self._compare(twins_on_cpu([like])[0] if from_cpu else like, **chosen)

        check()

    @pytest.mark.parametrize("memory_format", [*_FORMATS, torch.channels_last_3d], ids=str)
    def test_memory_formats_and_high_ranks(self, memory_format: torch.memory_format) -> None:
        for rank in (0, 4, 5, 12):
            like = positive([2] * rank)
            self._compare(like, memory_format=memory_format)
            self._compare(like.movedim(0, -1), memory_format=memory_format)

    @each_dtype
    def test_opinfo_reference_inputs(self, dtype: torch.dtype) -> None:
        samples = list(find_opinfo(self.kernel).reference_inputs("npu", dtype))
        assert samples
        for sample in samples:
            self._compare(sample.input, **sample.kwargs)

    def test_lazy_flags_and_gradients_do_not_carry_over(self) -> None:
        self._compare(torch._neg_view(positive([5])))
        self._compare(positive([5]).to(torch.complex64).conj())
        self._compare(positive([5]), requires_grad=True)
        assert not type(self).function(positive([5]).requires_grad_()).requires_grad

    def test_transforms_and_inference_mode(self) -> None:
        function, like = type(self).function, positive([3, 4])
        with launching(self.kernel, self.kernel):
            mapped = torch.func.vmap(function)(like)
            with torch.inference_mode():
                inferred = function(like)
        assert inferred.is_inference()
        assert mapped.tolist() == inferred.tolist() == function(like.cpu()).tolist()

    def test_disabled_gives_the_stock_kernel(self) -> None:
        function, like = type(self).function, positive([5])
        with npu_ops.disabled(), npu_ops.trace() as trace:
            result = function(like)
        assert trace.launches == []
        assert trace.fallbacks
        assert result.tolist() == function(like.cpu()).tolist()

    @only_on_host
    def test_more_than_2_to_the_32_elements(self) -> None:
        if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 8 << 30:
            pytest.skip("the result alone takes 4 GiB")
        function, like = type(self).function, positive([1], torch.uint8)
        with launching(self.kernel):
            result = function(like.expand(2**32 + 77))
        assert [each.item() for each in result.aminmax()] == function(like.cpu()).tolist() * 2
