"""Writes the folder of a new elementwise op: `python -m npu_ops_testing.new_op special.entr`."""

import argparse
import keyword
import re
import shutil
from pathlib import Path
from string import Template

import npu_ops  # noqa: F401  (before torch, which may load torch_npu)
import torch
from npu_ops._for_testing import Interface, describe_aten_op, describe_custom_op, type_of

_TEMPLATE = Path(__file__).with_name("template")
_OPERANDS = "xyzwuvst"
_NAME = r"[a-z]([a-z0-9_]*[a-z0-9])?"

Fields = dict[str, object]


def _fragment(name: str, /, **fields: object) -> str:
    return Template((_TEMPLATE / "fragments" / name).read_text()).substitute(fields)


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


def _aten_fields(interface: Interface, operands: list[str], scalars: list[str]) -> Fields:
    differentiable, promotes = _has_gradient(interface), _promotes_integers(interface)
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
            _fragment("formula.py.txt", operand=each, parameters=", ".join(parameters))
            for each in operands
        ).rstrip(),
        "differentiable": differentiable,
        "takes_integers": promotes,
        "takes_numbers": numbers,
    }


def _custom_fields(interface: Interface) -> Fields:
    kinds = {"Tensor": "torch.Tensor"}
    arguments = interface.principal.schema.arguments
    tensors = ", ".join(["torch.Tensor"] * len(interface.results))
    return {
        "define": "define_custom_op",
        "options": [f'schema="{interface.principal.schema}"', "reference=reference"],
        "helper": "_reference",
        "helper_names": "reference",
        "parameters": ", ".join(f"{a.name}: {kinds.get(str(a.type), a.type)}" for a in arguments),
        "returns": tensors if len(interface.results) == 1 else f"tuple[{tensors}]",
        "differentiable": True,
        "takes_integers": True,
        "takes_numbers": False,
    }


def _fields(interface: Interface, in_repository: bool) -> Fields:
    name = interface.name.partition("::")[2].removeprefix("special_" * (not interface.custom))
    short, arguments = name.replace("_", ""), interface.principal.schema.arguments
    scalars = [f"{a.name}: {a.kind.__name__}{' | None' * a.optional}" for a in interface.attributes]
    if interface.custom:
        operands = [arguments[at].name for at in interface.principal.operands]
        own = _custom_fields(interface)
    else:
        operands = list(_OPERANDS[: interface.arity])
        own = _aten_fields(interface, operands, scalars)
    attributes = {each.name: each.sample for each in interface.attributes}
    fields: Fields = {
        "name": name,
        "short": short,
        "function": _public_function(interface),
        "arity": interface.arity,
        "results": len(interface.results),
        "upstream": interface.float_results,
        "operands": ", ".join(operands),
        "attribute_count": len(attributes),
        "attribute_note": f" The attributes are {', '.join(attributes)}." * bool(attributes),
        "attributes": f"        attributes={attributes},\n".replace("'", '"') * bool(attributes),
        "license": 'license = "BSD-3-Clause"\nlicense-files = ["LICENSE"]\n' * in_repository,
        "find_runtime": _fragment(f"find_{'beside' if in_repository else 'installed'}.cmake.txt"),
        "carry_headers": _fragment("carry_headers.toml.txt") * in_repository,
        **own,
    }
    kernels = [f'NPU_OPS_KERNEL("{name}", npu_ops::{name}_op::Forward)']
    if own["differentiable"]:
        kernels.append(f'NPU_OPS_KERNEL("{name}_backward", npu_ops::{name}_op::Backward)')
    helper = f"from npu_ops_{short}.{own['helper']} import {own['helper_names']}\n"
    return fields | {
        "options": "".join(f"    {each},\n" for each in own["options"]),  # type: ignore[attr-defined]
        "helper_import": helper if own["helper"] else "",
        "kernels": (",\n" + " " * len("NPU_OPS_EXPORT(")).join(kernels),
        "backward": _fragment("backward.h.txt", **fields) if own["differentiable"] else "",
    }


def write_op(name: str, parent: Path) -> Path:
    """Write `parent/ops-<name>`. Raises ValueError, having written nothing, if it cannot."""
    in_repository = (parent / "runtime" / "cmake").is_dir()
    fields = _fields(_describe(name), in_repository)
    folder = parent / f"ops-{fields['short']}"
    if folder.exists():
        raise ValueError(f"{folder} already exists")
    if not parent.is_dir():
        raise ValueError(f"{parent} is not a folder")
    unused = {f"{each}.py.in" for each in ("_autograd", "_reference") if each != fields["helper"]}
    for source in sorted(_TEMPLATE.rglob("*.in")):
        if source.name in unused:
            continue
        relative = str(source.relative_to(_TEMPLATE).with_suffix(""))
        relative = relative.replace("package", f"npu_ops_{fields['short']}")
        path = folder / relative.replace("NAME", str(fields["name"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(source.read_text()).substitute(fields))
    if in_repository:
        shutil.copy(parent / "LICENSE", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="new-op", description=__doc__)
    parser.add_argument(
        "name",
        help="one of torch's ops, such as rsqrt or special.entr; or your own, as mine::softsign or "
        "with its schema, as 'mine::scale(Tensor x, float by) -> Tensor'",
    )
    parser.add_argument("--into", type=Path, default=Path(), help="where to put its folder")
    arguments = parser.parse_args()
    try:
        folder = write_op(arguments.name, arguments.into)
    except ValueError as error:
        parser.error(str(error))
    print(f"Wrote {folder}. Search it for 'fill in': the arithmetic, the reference and the bounds.")


if __name__ == "__main__":
    main()
