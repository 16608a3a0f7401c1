"""Writes the folder of a new elementwise op: `python -m npu_ops_testing.new_op rsqrt`."""

import argparse
import re
import shutil
from pathlib import Path
from string import Template

import torch

_TEMPLATE = Path(__file__).with_name("template")
_OPERANDS = ("x", "y")

_FIND_BESIDE = """\
# An sdist carries the runtime's headers in runtime/; the repository has them next door.
find_package(npu_ops REQUIRED CONFIG PATHS runtime/cmake ../runtime/cmake NO_DEFAULT_PATH)"""
_FIND_INSTALLED = """\
# From the installed runtime, so build with `pip install --no-build-isolation`.
find_package(npu_ops REQUIRED CONFIG)"""
_CARRY_HEADERS = """
[tool.scikit-build.sdist.force-include]
"../runtime/cmake" = "runtime/cmake"
"../runtime/include" = "runtime/include"
"""
_FORMULA = """

def {operand}_gradient(grad: torch.Tensor, {parameters}) -> torch.Tensor:
    raise NotImplementedError("fill in: {operand}'s gradient, in torch ops")
"""


def _succeeds(name: str, *operands: object) -> bool:
    try:
        return bool(getattr(torch, name)(*operands).is_floating_point())
    except (AttributeError, RuntimeError, TypeError):
        return False


def _arity(name: str) -> int:
    packet = (
        getattr(torch.ops.aten, name, None) if re.fullmatch(r"[a-z]\w*[a-z0-9]", name) else None
    )
    if packet and any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet):
        for arity in (1, 2):
            if _succeeds(name, *[torch.ones(2)] * arity):
                return arity
    raise ValueError(f"torch.{name} is not an elementwise op of one or two float tensors")


def _fields(name: str, in_repository: bool) -> dict[str, object]:
    arity = _arity(name)
    operands = _OPERANDS[:arity]
    parameters = ", ".join(f"{operand}: torch.Tensor" for operand in operands)
    formulas = [f"{operand}_gradient" for operand in operands]
    return {
        "name": name,
        "short": name.replace("_", ""),
        "arity": arity,
        "operands": ", ".join(operands),
        "formula_imports": ", ".join(formulas),
        "formula_tuple": f"({', '.join(formulas)}{',' * (arity == 1)})",
        "formulas": "".join(
            _FORMULA.format(operand=x, parameters=parameters) for x in operands
        ).rstrip(),
        "takes_integers": _succeeds(name, *[torch.ones(2, dtype=torch.int32)] * arity),
        "takes_numbers": arity == 2 and _succeeds(name, 2.0, torch.ones(2)),
        "find_runtime": _FIND_BESIDE if in_repository else _FIND_INSTALLED,
        "license": 'license = "BSD-3-Clause"\nlicense-files = ["LICENSE"]\n'
        if in_repository
        else "",
        "carry_headers": _CARRY_HEADERS if in_repository else "",
    }


def write_op(name: str, parent: Path) -> Path:
    """Write `parent/ops-<name>`. Raises ValueError, having written nothing, if it cannot."""
    in_repository = (parent / "runtime" / "cmake").is_dir()
    fields = _fields(name, in_repository)
    folder = parent / f"ops-{fields['short']}"
    if folder.exists():
        raise ValueError(f"{folder} already exists")
    if not parent.is_dir():
        raise ValueError(f"{parent} is not a folder")
    for source in sorted(_TEMPLATE.rglob("*.in")):
        relative = str(source.relative_to(_TEMPLATE).with_suffix(""))
        relative = relative.replace("package", f"npu_ops_{fields['short']}").replace("NAME", name)
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_text(Template(source.read_text()).substitute(fields))
    if in_repository:
        shutil.copy(parent / "LICENSE", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="new-op", description=__doc__)
    parser.add_argument("name", help="the op's name in torch")
    parser.add_argument("--into", type=Path, default=Path(), help="where to put its folder")
    arguments = parser.parse_args()
    try:
        folder = write_op(arguments.name, arguments.into)
    except ValueError as error:
        parser.error(str(error))
    print(f"Wrote {folder}. Search it for 'fill in': the kernels, the gradients and the reference.")


if __name__ == "__main__":
    main()
