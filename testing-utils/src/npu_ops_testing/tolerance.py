"""How far each element of a fused result may be from the exact one.

The exact result comes from eager's own steps in float64. An element may be off by twice eager's
error there, plus as much as that element moves when every inexact step is shaken by a few units of
its own dtype's last place. So a small element is never excused by a large one beside it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
# These cancel inside, which only shaking their parts can show.
DECOMPOSITIONS: dict[Any, Any] = {**core_aten_decompositions()} | get_decompositions(
    [
        *(aten._softmax, aten._log_softmax, aten.gelu, aten.elu, aten.native_layer_norm),
        *(aten.native_group_norm, aten.addcmul, aten.addcdiv, aten.lerp),
    ]
)
EXACT = {
    *("abs", "neg", "sign", "where", "maximum", "minimum", "fmax", "fmin", "clamp", "relu"),
    *("floor", "ceil", "trunc", "round", "fmod", "copysign", "clone", "masked_fill"),
}
SUMS = {"sum", "mean", "var", "var_mean", "mm", "addmm", "bmm", "cumsum", "linalg_vector_norm"}


class _Wide(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, ulps: float) -> None:
        super().__init__(module)
        self.ulps, self.noise = ulps, torch.Generator().manual_seed(0)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        def widen(dtype: torch.dtype) -> torch.dtype:
            return torch.float64 if dtype.is_floating_point else dtype

        args, kwargs = tree_map_only(torch.dtype, widen, (args, kwargs))
        if self.ulps and _name(target) in SUMS and args[0].is_floating_point():
            args = self.shaken(args[0].clone(), torch.float32), *args[1:]
        return target(*args, **kwargs)

    def run_node(self, node: fx.Node) -> Any:
        result, eager = super().run_node(node), node.meta.get("val")
        if not (torch.is_tensor(eager) and eager.is_floating_point()):
            return result
        name, tags = _name(node.target), getattr(node.target, "tags", ())
        if name in ("_to_copy", "copy"):
            rounds = any(each.meta["val"].dtype != eager.dtype for each in node.all_input_nodes)
            is_inexact = rounds and eager.itemsize <= node.all_input_nodes[-1].meta["val"].itemsize
        else:
            is_pointwise = torch.Tag.pointwise in tags or node.target in DECOMPOSITIONS
            is_inexact = name in SUMS or (is_pointwise and name not in EXACT)
        result = result.double()
        return self.shaken(result, eager.dtype) if is_inexact and self.ulps else result

    def shaken(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        unit = torch.finfo(dtype).eps * (self.ulps if dtype.itemsize > 2 else 1)
        noise = torch.randn(values.shape, generator=self.noise, dtype=torch.float64)
        least = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        return values.mul_(1 + unit * noise).add_(least * noise * (values != 0))


def _name(target: Any) -> str:
    return getattr(getattr(target, "overloadpacket", None), "__name__", "").removesuffix("_")


def copy_of(
    tensor: torch.Tensor, device: str = "cpu", dtype: torch.dtype | None = None
) -> torch.Tensor:
    """With the same strides, and the same need of a gradient."""
    layout: dict[str, Any] = {"dtype": dtype or tensor.dtype, "device": device}
    copy = torch.empty_strided(tensor.shape, tensor.stride(), **layout)
    distinct = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    copy[distinct] = tensor.detach()[distinct]
    return copy.requires_grad_(tensor.requires_grad)


def assert_as_close_as_eager(
    actual: Sequence[Any],
    function: Callable[..., Sequence[Any]],
    tensors: Sequence[torch.Tensor],
    ulps: float = 8,
    context: object = "",
    shakes: int = 8,
) -> None:
    """`function` takes the CPU `tensors`, and gives a list of tensors and None, as in `actual`.

    A large tensor needs more `shakes` if the function jumps: some element then lies beside a jump
    that a few shakes all fail to cross.
    """
    eager = function(*map(copy_of, tensors))
    assert [each is None for each in actual] == [each is None for each in eager], context
    module = make_fx(function, DECOMPOSITIONS, _error_on_data_dependent_ops=False)(
        *map(copy_of, tensors)
    )
    for node in module.graph.find_nodes(op="get_attr"):  # torch 2.7 records no value for these
        node.meta["val"] = getattr(module, node.target)

    def wide(interpreter: _Wide) -> Any:
        copies = (
            copy_of(x, dtype=torch.float64 if x.is_floating_point() else None) for x in tensors
        )
        with torch.no_grad():
            return interpreter.run(*copies)

    exact, shaking = wide(_Wide(module, 0)), _Wide(module, ulps)
    shaken: list[Any] = []
    for index, (ours, expected) in enumerate(zip(actual, eager, strict=True)):
        if expected is None:
            continue
        said = f"tensor {index} of {context}"
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype), said
        ours, expected, truth = ours.detach().cpu(), expected.detach(), exact[index].double()
        moved = torch.zeros_like(truth)
        for shake in range(shakes + 1):
            if not (found := _wrong_elements(ours, expected, truth, moved)) or shake == shakes:
                break
            if shake == len(shaken):
                shaken.append(wide(shaking))
            moved = moved.maximum((shaken[shake][index].double() - truth).abs())
        assert not found, f"ours, eager's, exact and allowed: {found}, in {said}"


def _wrong_elements(
    ours: torch.Tensor, eager: torch.Tensor, truth: torch.Tensor, moved: torch.Tensor
) -> list[Any]:
    """The first few, if there are any, with what they were compared to and their allowance."""
    allowed = 2 * (eager.double() - truth).abs() + 2 * moved
    error = (ours.double() - truth).abs()
    if eager.is_floating_point():
        limits = torch.finfo(eager.dtype)
        allowed += limits.eps * (truth.abs() + limits.tiny)
        # An infinity stands for every finite number that is too large for the dtype.
        overflowed = ours.isinf() & truth.isfinite()
        error = torch.where(overflowed, limits.max - truth * ours.sign(), error)
    is_same = (ours == eager) | (ours.isnan() & eager.isnan())
    is_close = error <= allowed.nan_to_num(torch.inf, torch.inf)
    is_special = ~eager.isfinite() & ~truth.isfinite()
    # Where only eager overflows, the exact result is as right as eager's.
    wrong = ~is_same & (is_special | ~is_close)
    return [x[wrong][:4].tolist() for x in (ours, eager, truth, allowed)] if wrong.any() else []
