"""Writes a new package, from a function of yours or for an elementwise op."""

import argparse
import keyword
import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import npu_ops  # noqa: F401  (before torch, which may load torch_npu)
import torch
from npu_ops._for_testing import Interface, describe_aten_op, describe_custom_op, type_of
from npu_ops_testing import _function_package
from npu_ops_testing._deriving.bounds import Bounds
from npu_ops_testing._deriving.torch_op import Derived, from_decomposition
from npu_ops_testing._writing import Fields, Package, fragment

_OPERANDS = "xyzwuvst"
_NAME = r"[a-z]([a-z0-9_]*[a-z0-9])?"


def _signature(name: str, parameters: list[str], returns: str) -> str:
    """On as few lines as a formatter would leave it."""
    listed = ", ".join(parameters)
    if len(whole := f"def {name}({listed}) -> {returns}:") <= 100:
        return whole
    lines = [listed] if len(listed) <= 96 else [f"{each}," for each in parameters]
    return "\n    ".join([f"def {name}(", *lines]) + f"\n) -> {returns}:"


def _describe(name: str) -> Interface:
    if "::" in name and not name.startswith("aten::"):
        interface = describe_custom_op(name if "(" in name else f"{name}(Tensor x) -> Tensor")
        words = [
            *interface.name.split("::"),
            *(each.name for each in interface.principal.schema.arguments),
        ]
        if not re.fullmatch(_NAME, words[1]) or any(map(keyword.iskeyword, words)):
            raise ValueError(f"{name}: use a lower-case name, and none of Python's keywords")
        return interface
    name = name.removeprefix("aten::")
    try:
        if not re.fullmatch(rf"(special\.)?{_NAME}", name):
            raise ValueError("name one like `rsqrt` or `special.entr`, or your own as `mine::name`")
        return describe_aten_op(name)
    except ValueError as error:
        raise ValueError(
            f"torch.{name} is not an elementwise op that can be served: {error}"
        ) from None


def _public_function(interface: Interface) -> str:
    namespace, name = interface.name.split("::")
    homes = {"torch": torch, "torch.nn.functional": torch.nn.functional}
    if namespace == "aten" and name.startswith("special_"):
        return f"torch.special.{name.removeprefix('special_')}"
    # The contract passes the operands first.
    if namespace == "aten" and list(interface.principal.operands) == list(range(interface.arity)):
        for home, module in homes.items():
            if hasattr(module, name):
                return f"{home}.{name}"
    return f"torch.ops.{namespace}.{name}"


def _promotes_integers(interface: Interface) -> bool:
    try:
        results = interface.sample(*[torch.ones(2, dtype=torch.int32)] * interface.arity)
    except RuntimeError:
        return False
    return results[0].is_floating_point()


def _has_gradient(interface: Interface) -> bool:
    leaves = [torch.ones(1, requires_grad=True) for _ in range(interface.arity)]
    try:
        interface.sample(*leaves)[0].backward()
    except RuntimeError:
        return False
    return True


def _aten_fields(
    interface: Interface, operands: list[str], scalars: list[str], derived: Derived | None
) -> Fields:
    differentiable = bool(derived.gradients) if derived else _has_gradient(interface)
    promotes = _promotes_integers(interface)
    blank = '    raise NotImplementedError("fill in: the gradient of {}, in torch ops")\n'
    bodies = derived.gradients if derived else map(blank.format, operands)
    upstream = [f"grad{at or ''}" for at in range(interface.float_results)]
    parameters = [f"{each}: torch.Tensor" for each in (*upstream, *operands)] + scalars
    formulas = [f"{operand}_gradient" for operand in operands] * differentiable
    options = [f'aten="{interface.name.removeprefix("aten::")}"', f"promotes_integers={promotes}"]
    if formulas:
        options.append(f"gradients=({', '.join(formulas)}{',' * (len(formulas) == 1)})")
    numbers = {
        tuple(type_of(form.schema.arguments[at]) for at in form.operands)
        for form in interface.forms
    } >= {("Tensor", "number"), ("number", "Tensor")}
    return {
        "define": "define_op",
        "options": options,
        "helper": "_autograd" * differentiable,
        "helper_names": ", ".join(sorted(formulas)),
        "formulas": "".join(
            f"\n\n{_signature(each, parameters, 'torch.Tensor')}\n{body}"
            for each, body in zip(formulas, bodies, strict=False)
        ).rstrip(),
        "aten": "\n\naten = torch.ops.aten" * bool(derived),
        "differentiable": differentiable,
        "takes_integers": promotes,
        "takes_numbers": numbers,
    }


def _custom_fields(interface: Interface) -> Fields:
    kinds = {"Tensor": "torch.Tensor"}
    arguments = interface.principal.schema.arguments
    tensors = ", ".join(["torch.Tensor"] * len(interface.results))
    parameters = [f"{a.name}: {kinds.get(str(a.type), a.type)}" for a in arguments]
    returns = tensors if len(interface.results) == 1 else f"tuple[{tensors}]"
    return {
        "define": "define_custom_op",
        "options": [f'schema="{interface.principal.schema}"', "reference=reference"],
        "helper": "_reference",
        "helper_names": "reference",
        "signature": _signature("reference", parameters, returns),
        "differentiable": True,
        "takes_integers": True,
        "takes_numbers": False,
    }


def _name(interface: Interface) -> str:
    return interface.name.partition("::")[2].removeprefix("special_" * (not interface.custom))


def _bounds_fields(bounds: Bounds) -> Fields:
    def stated(field: str, seen: float, spare: int) -> str:
        # Other operands, instruction sets and backends round differently.
        return f"{field}={math.ceil(2 * seen) + spare},  # measured: {seen:.2g}"

    lines = [stated("ulps", bounds.values, 2 * bool(bounds.values))]
    if bounds.values > 32:
        lines.append(f"half_ulps={0.51 + bounds.values / 2**12:.2f},")
    if bounds.gradients is not None:
        lines.append(stated("gradient_ulps", bounds.gradients, 6))
    lines += [f"ordinary={bounds.ordinary},"] * (bounds.ordinary != (2, 8))
    lines += [
        "cancels=True,  # the measured errors are those beyond this allowance"
    ] * bounds.cancels
    domain = ""
    for field, span in ("domain", bounds.domain), ("gradient_domain", bounds.gradient_domain):
        if span:
            lines.append(f"{field}=in_{field},")
            domain += fragment("domain.py.txt", field=field, condition=span.text("x"))
    return {"bounds": "".join(f"        {each}\n" for each in lines), "domain": domain}


def _fields(interface: Interface, short: str, derived: Derived | None) -> Fields:
    name = _name(interface)
    arguments = interface.principal.schema.arguments
    scalars = [f"{a.name}: {a.kind.__name__}{' | None' * a.optional}" for a in interface.attributes]
    if interface.custom:
        operands = [arguments[at].name for at in interface.principal.operands]
        own = _custom_fields(interface)
    else:
        operands = list(_OPERANDS[: interface.arity])
        own = _aten_fields(interface, operands, scalars, derived)
    attributes = {each.name: each.sample for each in interface.attributes}
    fields: Fields = {
        "name": name,
        "function": _public_function(interface),
        "arity": interface.arity,
        "results": len(interface.results),
        "upstream": interface.float_results,
        "operands": ", ".join(operands),
        "attribute_count": len(attributes),
        "attribute_note": f" The attributes are {', '.join(attributes)}." * bool(attributes),
        "attributes": f"        attributes={attributes},\n".replace("'", '"') * bool(attributes),
        "dependencies": '["npu-ops-runtime>=0.4,<0.5"]',
        "entry_point": f'[project.entry-points."npu_ops.ops"]\n{name} = "npu_ops_{short}"\n\n',
        "targets": f"npu_ops_add_op(npu_ops_{short})",
        "bounds": "        ulps=2,  # fill in: the bounds\n        gradient_ulps=4,\n",
        "domain": "",
        "notes": "".join(f"\n{textwrap.fill(each, 100)}\n" for each in _notes(derived)),
        **own,
        **(_bounds_fields(derived.bounds) if derived else {}),
    }
    kernels = [f'NPU_OPS_KERNEL("{name}", npu_ops::{name}_op::Forward)']
    if own["differentiable"]:
        kernels.append(f'NPU_OPS_KERNEL("{name}_backward", npu_ops::{name}_op::Backward)')
    helper = f"from npu_ops_{short}.{own['helper']} import {own['helper_names']}\n"
    return fields | {
        "options": "".join(f"    {each},\n" for each in own["options"]),  # type: ignore[attr-defined]
        "helper_import": helper if own["helper"] else "",
        "kernels": (",\n" + " " * len("NPU_OPS_EXPORT(")).join(kernels),
        "backward": fragment("backward.h.txt", **fields) if own["differentiable"] else "",
    }


def _notes(derived: Derived | None) -> list[str]:
    if derived is None:
        return []
    domains = {"error": derived.bounds.domain, "gradients' error": derived.bounds.gradient_domain}
    limits = [
        f"The tests bound its {what} for {where}. Beyond, float32 overflows or cancels in it."
        for what, where in domains.items()
        if where
    ]
    return [*limits, *derived.notes]


def _write(interface: Interface, package: Package, derived: Derived | None) -> None:
    fields = _fields(interface, package.short, derived)
    unused = [f"{each}.py" for each in ("_autograd", "_reference") if each != fields["helper"]]
    files = (
        {"csrc/kernel.h": fragment("derived.h.txt", **fields) + derived.header} if derived else {}
    )
    package.write("op", fields, files, unused)


def _generate(
    name: str, parent: Path, blank: bool, short: str | None, examples: Sequence[str], guess: bool
) -> tuple[Path, list[str]]:
    """The folder, and what to tell its author."""
    if re.fullmatch(r"[^:]+:[^:]+", name):
        module, function = name.split(":")
        try:
            if blank:
                raise ValueError("a blank package is named by its schema, such as `mine::name`")
            if not function.isidentifier() or keyword.iskeyword(function):
                raise ValueError("name a function at the top level of its module")
            if module.endswith(".py") and Path(module).is_file():
                raise ValueError("name its module, without `.py`, and with dots between folders")
            package = Package(function, short, parent)
            said = _function_package.write(module, function, package, examples, guess)
        except ValueError as error:
            raise ValueError(f"{name} cannot become a package: {error}") from None
        return package.folder, said

    if examples or not guess:
        raise ValueError("an op serves every call, so examples are only for a function of yours")
    interface, said = _describe(name), []
    package = Package(_name(interface), short, parent)
    if not blank and not interface.custom:
        # Calls that set an argument that may be None are left to the stock kernel.
        try:
            plain = describe_aten_op(interface.name.removeprefix("aten::"), attributes=0)
            operands = _OPERANDS[: plain.arity]
            derived = from_decomposition(_name(plain), plain, operands, _has_gradient(plain))
        except ValueError as error:
            said.append(f"Its kernels cannot come from torch's decomposition: {error}.")
        else:
            _write(plain, package, derived)
            done = "It is complete. Run its tests, since torch's op may have rules of its own."
            return package.folder, [done, *_notes(derived)]
    _write(interface, package, None)
    said.append("Search it for 'fill in': the arithmetic, the reference and the bounds.")
    return package.folder, said


def write_op(
    name: str,
    parent: Path,
    *,
    blank: bool = False,
    package: str | None = None,
    examples: Sequence[str] = (),
    guess: bool = True,
) -> Path:
    """Write `parent/ops-<name>`. Raises ValueError, having written nothing, if it cannot.

    The options are the command's `--blank`, `--name`, `--example` and `--no-guesses`.
    """
    return _generate(name, parent, blank, package, examples, guess)[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="new-op", description=__doc__)
    parser.add_argument(
        "op",
        help="a function of yours that fuses whole, as package.module:function; one of torch's "
        "elementwise ops, such as rsqrt or special.entr; or an op to write by hand, as "
        "mine::softsign or with its schema, as 'mine::scale(Tensor x, float by) -> Tensor'",
    )
    parser.add_argument("--into", type=Path, default=Path(), help="where to put its folder")
    parser.add_argument("--name", help="call the package npu-ops-NAME, imported as npu_ops_NAME")
    parser.add_argument("--blank", action="store_true", help="leave torch's op to be filled in")
    parser.add_argument(
        "--example",
        action="append",
        default=[],
        metavar="CALL",
        help="a call that your function's package must serve, such as "
        "'x=grad(bfloat16[8, 512]), weight=float32[512], eps=1e-6'. It can be repeated",
    )
    parser.add_argument("--no-guesses", action="store_true", help="build only for the examples")
    given = parser.parse_args()
    try:
        folder, said = _generate(
            given.op, given.into, given.blank, given.name, given.example, not given.no_guesses
        )
    except ValueError as error:
        parser.error(str(error))
    print(f"Wrote {folder}.", *map(str.rstrip, said), sep="\n")


if __name__ == "__main__":
    main()
