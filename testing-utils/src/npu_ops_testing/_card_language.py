"""Finds what g++ accepts in a kernel and a card's compiler does not.

CANN's compiler is a clang that keeps host and device functions apart, as clang does for CUDA. So
the source is parsed as CUDA, with `__aicore__` for `__device__` and `__gm__` as an address space.
"""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import npu_ops
from clang import cindex

# An editable install has the package in two folders.
_INCLUDE = next(path for each in npu_ops.__path__ if (path := Path(each, "include")).is_dir())
_STAND_IN = _INCLUDE / "npu_ops" / "checked"
_SOURCE = "/op/kernel.h"
_WIDE = (cindex.TypeKind.DOUBLE, cindex.TypeKind.LONGDOUBLE)

# Our stand-in for CANN's header is host code, so it is let off. What it includes is not.
_PROGRAM = """\
{system_headers}
#pragma clang force_cuda_host_device begin
#include "kernel_operator.h"
#pragma clang force_cuda_host_device end
#undef __aicore__
#undef __gm__
#define __aicore__ __attribute__((device))
#define __gm__ __attribute__((address_space(1)))
#include "{source}"
{calls}
"""
_COMPUTE = "__aicore__ void Run{0}(const npu_ops::Tile<float>& tile) {{ {1}::Compute(tile); }}"
_FILL = """__aicore__ void Run{0}(const AscendC::LocalTensor<uint32_t>& words) {{
  {1}::Fill(words, NPU_OPS_FLOAT32, 64);
}}"""


def find_faults(kernels: Sequence[Any]) -> list[str]:
    """A message for each thing in an op's source that a card cannot compile."""
    source = kernels[0].source
    stand_in = "".join(path.read_text() for path in sorted(_STAND_IN.glob("*.h")))
    program = _PROGRAM.format(
        system_headers="\n".join(re.findall(r"^#include <(?!arm_).*>", stand_in, re.MULTILINE)),
        source=_SOURCE,
        calls="\n".join(
            (_FILL if kernel.fills else _COMPUTE).format(index, kernel.type_name)
            for index, kernel in enumerate(kernels)
        ),
    )
    unit = cindex.Index.create().parse(
        "/op/program.cu", _options(), [("/op/program.cu", program), (_SOURCE, source)]
    )
    found = [
        (each.location, each.spelling)
        for each in unit.diagnostics
        if each.severity == cindex.Diagnostic.Fatal
        or (each.severity == cindex.Diagnostic.Error and _is_device_code(each.location))
    ]
    found += _forbidden(unit.cursor)
    lines = source.splitlines()
    return list(
        dict.fromkeys(
            f"{message}: `{lines[place.line - 1].strip()}`"
            if str(place.file) == _SOURCE
            else f"{message}: {place.file}:{place.line}"
            for place, message in found
        )
    )


def _options() -> list[str]:
    # The library comes without the headers that belong to a compiler, such as stddef.h.
    command = [os.environ.get("CXX", "c++"), "-print-file-name=include"]
    builtin = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return [
        *["-xcuda", "--cuda-host-only", "-nocudainc", "-nocudalib", "-std=c++17"],
        *["-Xclang", "-fno-cuda-host-device-constexpr", "-fno-exceptions", "-fno-rtti"],
        *["-Werror=double-promotion", "-ferror-limit=0"],
        *[f"-I{_INCLUDE}", f"-I{_STAND_IN}", "-idirafter", builtin],
    ]


def _is_device_code(place: Any) -> bool:
    path = Path(str(place.file))
    ours = path.is_relative_to(_INCLUDE) and not path.is_relative_to(_STAND_IN)
    return ours or path.is_relative_to("/op")


def _forbidden(cursor: Any) -> Iterator[tuple[Any, str]]:
    """What CUDA has and a card lacks. A constant double is folded before the card sees it."""
    kinds = cindex.CursorKind
    for child in cursor.get_children():
        if str(child.location.file) != _SOURCE:
            continue
        try:
            kind = child.kind
        except ValueError:  # the bindings lack a name for some of clang's nodes
            kind = None
        if kind == kinds.VAR_DECL and "constexpr" in (each.spelling for each in child.get_tokens()):
            continue
        holds = (kinds.VAR_DECL, kinds.PARM_DECL, kinds.FIELD_DECL, kinds.CALL_EXPR)
        casts = (kinds.CXX_STATIC_CAST_EXPR, kinds.CSTYLE_CAST_EXPR, kinds.CXX_FUNCTIONAL_CAST_EXPR)
        if kind in (*holds, *casts) and child.type.get_canonical().kind in _WIDE:
            yield child.location, "a card has no double"
        elif kind == kinds.CXX_NEW_EXPR:
            yield child.location, "a card has no heap"
        yield from _forbidden(child)
