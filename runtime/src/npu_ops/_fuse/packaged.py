"""A fused function whose kernels come from a wheel.

It is traced and planned as any fused function is. The text of each kernel then names a library in
the wheel, so a kernel that is found is the one that `fuse` would have built.
"""

import json
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import torch
from npu_ops import _ops
from npu_ops._fuse import Fused, P, R
from npu_ops._fuse.python_source import Untraceable
from npu_ops._native import core
from torch.utils._pytree import tree_leaves

RECORD = "built_for.json"
"""This file lies beside the libraries, and serves only to explain why a call is not served."""


class Packaged(Fused[P, R]):
    def __init__(self, reference: Callable[P, R], name: str, package: str, folder: Path) -> None:
        super().__init__(reference, name)
        self.__module__, self.__name__, self.__qualname__ = package, name, name  # for pickle
        self._folder = folder

    def __repr__(self) -> str:
        return f"<packaged function {self.__module__}.{self.__name__}>"

    def _invocation(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        return super()._invocation(values, keywords)._replace(prebuilt=self._folder)

    def _runner(self, values: Sequence[Any], keywords: Sequence[str]) -> Any:
        from npu_ops._fuse.codegen.kernel_cache import NotPrebuilt

        variant = self._trace(values, keywords, meta_is_npu=False)
        try:
            return variant.runner()
        except NotPrebuilt:
            call = self._invocation(values, keywords)
            reason = self._why_not_built(call.names, values)
        call = call._replace(values=())

        def run_reference(values: Sequence[Any]) -> Any:
            core.trace_refusal(self._name, reason)
            result = call.run(values)
            self._warn(reason)
            return result

        # The trace's checks stay, because a call with other sizes may well be served.
        script = variant.traced.inputs.script
        body = f"return {script.constant(run_reference)}(values)"
        return script.function(["values", "sizes"], [body])

    def _why_not_built(self, names: Sequence[str], values: Sequence[Any]) -> str:
        record = json.loads((self._folder / RECORD).read_text(encoding="utf-8"))
        tensors = _tensors(names, values)
        dtypes, gradients = _kind(tensors)
        same_dtypes = [built for built in record["calls"] if built[0] == dtypes]
        if not same_dtypes:
            what = "the dtypes of " + _listed(tensors, lambda x: _dtype_name(x.dtype))
        elif [dtypes, gradients] not in same_dtypes:
            wanted = [name for (name, _), wants in zip(tensors, gradients, strict=True) if wants]
            what = f"the gradients of just {', '.join(wanted)}" if wanted else "no gradients"
        elif torch.is_autocast_enabled("npu"):
            what = "autocast"
        else:
            what = "the shapes of " + _listed(tensors, lambda x: str(list(x.shape)))
            pairs = zip(names, values, strict=True)
            options = [f"{name}={x!r}" for name, x in pairs if isinstance(x, int | float | str)]
            what += f" with {', '.join(options)}" * bool(options)
        for name, version in versions().items():
            if record[name] != version:
                return (
                    f"its package was not built for {what} under {name} {version}. It was "
                    f"generated under {record[name]}, so run `new_op` again"
                )
        return f"its package was not built for {what}. Give `new_op` such a call with --example"


class Plan(NamedTuple):
    """What a package needs to serve one call."""

    orders: list[Any]
    """A `kernel_cache.Order` for each launch, with its host loop."""
    launches: tuple[int, int]
    """Forward and backward."""
    kind: list[Any]
    """The call's entry in the record."""
    unfused: list[str]
    """For each op that stays torch's, why."""
    wheels: list[str]
    """The imported ops whose kernels are steps of these, by their import names."""


def plan(reference: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Any) -> Plan:
    """Meta tensors stand for npu ones. Raises ValueError if the call would launch no kernel."""
    from npu_ops._fuse.graph.buffers import Call

    if not core.has_device():
        raise ValueError("there is no npu device to trace on. Unset NPU_OPS_BACKEND")
    function = Packaged(reference, name, __name__, Path())
    values, keywords = function._bind(args, kwargs)
    try:
        programs = function._trace(values, keywords).programs
    except Untraceable as error:
        raise ValueError(str(error)) from None
    calls = (task for each in programs for task in each.schedule.tasks if isinstance(task, Call))
    unfused = [f"{x.target.name()} is not fused, as {x.reason}" for x in calls if x.reason]
    forward, backward, *_ = *(len(each.launches) for each in programs), 0
    if not forward:
        raise ValueError(unfused[0] if unfused else "it computes nothing that needs a kernel")
    orders = [order for each in programs for order in each.orders(on_host=True)]
    borrowed = {text for each in programs for x in each.launches for text in x.kernel.headers}
    wheels = [op.package for op in _ops.imported() if op.description.forward.source in borrowed]
    names = function._invocation(values, keywords).names
    return Plan(orders, (forward, backward), _kind(_tensors(names, values)), unfused, wheels)


def has_kernels(function: Packaged[..., Any], args: Sequence[Any], kwargs: Any) -> bool:
    """Whether the package serves such a call. Meta tensors stand for npu ones."""
    try:
        return callable(function._trace(*function._bind(args, kwargs)).runner())
    except Untraceable:
        return False


def versions() -> dict[str, str]:
    """The text of a kernel depends on these, since torch gives derivatives and decompositions."""
    return {name: metadata.version(name).partition("+")[0] for name in ("npu-ops-runtime", "torch")}


def _tensors(names: Sequence[str], values: Sequence[Any]) -> list[tuple[str, torch.Tensor]]:
    pairs = zip(names, values, strict=True)
    return [(name, x) for name, value in pairs for x in tree_leaves(value) if torch.is_tensor(x)]


def _kind(tensors: Sequence[tuple[str, torch.Tensor]]) -> list[Any]:
    return [
        [_dtype_name(each.dtype) for _, each in tensors],
        [each.requires_grad and torch.is_grad_enabled() for _, each in tensors],
    ]


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _listed(
    tensors: Sequence[tuple[str, torch.Tensor]], show: Callable[[torch.Tensor], str]
) -> str:
    return ", ".join(f"{name}: {show(each)}" for name, each in tensors)
