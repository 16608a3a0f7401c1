"""Reads the real torch_npu's dispatcher. `nox -s survey` writes the result to torch_npu.json."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
from npu_ops_testing._findings.rules import SERVED_WHOLE

_COMPOSITES = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def overloads_with(*keys: str) -> set[str]:
    """The aten overloads that have a kernel of their own for any of these dispatch keys."""
    registered = map(torch._C._dispatch_get_registrations_for_dispatch_key, keys)
    return {name for names in registered for name in names if name.startswith("aten::")}


def family(overload: str) -> str:
    """One name for an op's functional, in-place and out forms."""
    return overload.partition(".")[0].removesuffix("_")


def _forms(overload: str) -> list[Any]:
    """The overloads that take the same inputs, so `max(x)` is not mistaken for `max(x, y)`."""

    def inputs(op: Any) -> list[str]:
        return [str(each.type) for each in op._schema.arguments if not each.is_out]

    name, _, suffix = overload.removeprefix("aten::").partition(".")
    wanted = inputs(getattr(getattr(torch.ops.aten, name), suffix or "default"))
    packet = getattr(torch.ops.aten, family(name))
    return [op for each in packet.overloads() if inputs(op := getattr(packet, each)) == wanted]


def take() -> dict[str, Any]:
    """Call this before any of our ops is imported, since they would pass for torch_npu's."""
    version = importlib.import_module("torch_npu").__version__
    if "stand.in" in version:
        raise RuntimeError("The survey needs the real torch_npu. Run `nox -s survey`.")
    served, composite = overloads_with("PrivateUse1"), overloads_with(*_COMPOSITES)
    fallbacks = overloads_with("CPU") - served - composite
    families = set(map(family, fallbacks))
    found = {
        "version": version,
        "fallbacks": sorted(fallbacks),
        "served": sorted(
            name for name in served & composite if family(name) in {*families, *SERVED_WHOLE}
        ),
        "autocast": sorted(overloads_with("AutocastPrivateUse1")),
    }

    from npu_ops._for_testing import can_lower, import_installed

    wheels = {
        name: op.package.replace("_", "-")
        for op in import_installed()
        if (name := family(op.aten.name())) in families
    }
    fusable = {family(name) for name in fallbacks if any(map(can_lower, _forms(name)))}
    return {**found, "wheels": wheels, "fusable": sorted(fusable)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(take(), indent=0) + "\n")
