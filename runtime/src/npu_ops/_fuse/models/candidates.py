"""A function of a model that may be a formula."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from npu_ops._fuse import Fused
from npu_ops._fuse.models import call_sites
from npu_ops._fuse.python_source import RefusedLine, Untraceable


class Candidate(Fused[..., Any]):
    """It is fused if it is a formula and that saves work. Otherwise it runs with no warning.

    It then runs as `as_written`, a copy whose calls of helpers go to their candidates.
    """

    def __init__(
        self, function: Any, name: str, as_written: Callable[..., Any], is_stack: bool = False
    ) -> None:
        super().__init__(function, name)
        self._as_written = as_written
        self._binds, self._is_stack = False, is_stack

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)  # which loads without npu_ops

    def __deepcopy__(self, memo: Any) -> "Candidate":
        return self

    def _warn(self, reason: str) -> None:
        """A trace's `reasons` have it."""

    def _runner(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        inner = (x for each in values for x in (each if type(each) in (list, tuple) else [each]))
        if not any(isinstance(x, torch.Tensor) and x.device.type == "npu" for x in inner):
            return ""
        place = call_sites.place(self.__wrapped__)
        if self._is_stack:
            raise Untraceable(f"{place} runs a list of layers, each of which is fused by itself")
        from npu_ops._fuse.models import gain

        try:
            variant = self._trace(
                values, keywords, meta_is_npu=False, floats_read=self._floats_read, in_model=True
            )
        except Untraceable as error:
            if not isinstance(error, RefusedLine):
                error.args = (f"at {place}, {error}",)
            raise
        if not gain.saves_work(variant):
            reason = f"{place} has nothing to gain: no two of its ops share a kernel"
            raise Untraceable(reason, variant.traced.guards.same_path())
        return variant.runner()
