"""Makes one text of a source and its headers, since a card's compiler is given no files."""

import re
from pathlib import Path

from npu_ops._native import LIBRARY

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"].*$', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*\n?", re.MULTILINE)


def read(folder: Path) -> str:
    """The text of `kernel.h`, with each of the op's own headers in the place of its #include."""
    path = (folder / "kernel.h").resolve()
    return _flatten(path.read_text(encoding="utf-8-sig"), path.parent, path.parent, {path})


def for_card(program: str) -> str:
    """The program, with each of the runtime's headers in the place of its first #include."""
    root = LIBRARY.resolve().with_name("include")
    return _flatten(program, root, root, set(root.glob("npu_ops/host/*.h")), once_each=True)


def _flatten(text: str, folder: Path, root: Path, done: set[Path], once_each: bool = False) -> str:
    def replace(directive: re.Match[str]) -> str:
        name = directive[1]
        for path in ((folder / name).resolve(), (root / name).resolve()):
            if path in done:
                return ""
            if not (path.is_file() and path.is_relative_to(root)):
                continue
            # Otherwise an #if may hide the first, so the text is repeated under a guard.
            within = done if once_each else set(done)
            within.add(path)
            header = path.read_text(encoding="utf-8-sig")
            flat = _flatten(header, path.parent, root, within, once_each)
            guard = "NPU_OPS_ONCE_" + bytes(path.relative_to(root)).hex()
            return (
                f"#ifndef {guard}\n#define {guard}\n{flat}\n#endif"
                if _ONCE.search(header)
                else flat
            )
        if once_each and name == "kernel_operator.h":
            done.add(root / name)
        return f'#include "{name}"' if name.startswith("npu_ops/") else directive[0]

    return _INCLUDE.sub(replace, _ONCE.sub("", text))
