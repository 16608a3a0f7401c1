"""The kernels, gradients and error bounds of one of torch's ops, from its decomposition."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npu_ops._for_testing import Interface, op_sources
from npu_ops_testing._deriving.bounds import Bounds, Measurement


class Derived(NamedTuple):
    header: str
    bounds: Bounds
    gradients: Sequence[str]
    """With a backward kernel, the body of each formula."""
    notes: list[str]
    """What its author should know."""


def from_decomposition(
    name: str, interface: Interface, operands: Sequence[str], differentiable: bool
) -> Derived:
    """Raises ValueError, with the reason, if `fuse` cannot lower it."""
    attributes = {each.name: each.sample for each in interface.attributes}
    for each in interface.attributes:
        if each.kind is not float or each.optional:
            raise ValueError(f"`{each.name}` is not always a float")

    function = _as_formula(interface)
    forward = op_sources(name, function, operands, attributes, backward=False)
    measurement = Measurement(function, len(operands), [*map(float, attributes.values())])
    alone = Derived(forward.header, measurement.bounds(backward=False), [], [])
    if not differentiable:
        return alone
    try:
        both = op_sources(name, function, operands, attributes, backward=True)
        bounds = measurement.bounds(backward=True)
        if bounds.domain != alone.bounds.domain and not measurement.torch_can_judge(bounds):
            raise ValueError(
                "torch's op lacks a half type, or is too coarse in float64, to test one"
            )
    except ValueError as error:
        note = f"torch's own derivative serves, and there is no backward kernel: {error}."
        return alone._replace(notes=[note])
    if bounds.domain != alone.bounds.domain:
        # torch's formula for the derivative overflows or cancels sooner than the op itself.
        bounds = bounds._replace(
            values=alone.bounds.values,
            domain=alone.bounds.domain,
            cancels=bounds.cancels or alone.bounds.cancels,
            gradient_domain=bounds.domain,
        )
    return Derived(both.header, bounds, both.gradients, [])


def _as_formula(interface: Interface) -> Callable[..., Any]:
    """The op as a function of its operands and then its attributes, which `fuse` can follow."""
    form = interface.principal
    overload, places = form.overload, [*form.operands, *form.attributes]
    # The op fills in the defaults of the arguments that are left out.
    names = [form.schema.arguments[at].name for at in places]

    def formula(*values: Any) -> Any:
        return overload(**dict(zip(names, values, strict=True)))

    return formula
