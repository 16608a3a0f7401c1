"""Makes one text of an op's headers, since a card's compiler is given no files."""

import re
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"].*$', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*\n?", re.MULTILINE)


def read(folder: Path) -> str:
    """The text of `kernel.h`, with each of the op's own headers in the place of its #include."""
    root = folder.resolve()

    def expand(path: Path, including: tuple[Path, ...]) -> str:
        def replace(directive: re.Match[str]) -> str:
            name = directive[1]
            if name.startswith("npu_ops/") or name == "kernel_operator.h":
                return f'#include "{name}"'  # the one spelling that the runtime inlines
            for candidate in ((path.parent / name).resolve(), (root / name).resolve()):
                if candidate in (path, *including):
                    return ""
                if candidate.is_file() and candidate.is_relative_to(root):
                    return expand(candidate, (path, *including))
            return directive[0]

        text, once = _ONCE.subn("", path.read_text(encoding="utf-8-sig"))
        text = _INCLUDE.sub(replace, text)
        if not once or not including:
            return text
        guard = "NPU_OPS_ONCE_" + bytes(path.relative_to(root)).hex()
        return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif"

    return expand(root / "kernel.h", ())
