"""Names a new package, and writes its folder from the templates."""

import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Template

Fields = dict[str, object]

_TEMPLATE = Path(__file__).with_name("template")
_OURS = ("runtime", "testing", "hypot", "oneslike", "sqrt", "truedivide", "xlogy")


def fragment(name: str, /, **fields: object) -> str:
    return Template((_TEMPLATE / "fragments" / name).read_text()).substitute(fields)


class Package:
    """`parent/ops-<short>`, which holds `npu-ops-<short>`. Raises ValueError if it cannot be made.

    `short` comes from the name of the op or function, unless the user has `chosen` it.
    """

    def __init__(self, name: str, chosen: str | None, parent: Path) -> None:
        self.short = name.replace("_", "").lower() if chosen is None else chosen
        self.folder = parent / f"ops-{self.short}"
        self._in_repository = (parent / "runtime" / "cmake").is_dir()
        if not re.fullmatch("[a-z0-9]{1,60}", self.short):
            raise ValueError(
                f"{self.short!r} cannot name a package. Choose up to 60 lower-case letters and "
                "digits with --name"
            )
        if self.short in _OURS:
            raise ValueError(
                f"npu-ops-{self.short} is one of npu-ops' own packages, which pip would replace. "
                f"Choose another name, as with `--name my{self.short}`"
            )
        if self.folder.exists():
            raise ValueError(f"{self.folder} already exists. Remove it, or choose another --name")
        if not parent.is_dir():
            raise ValueError(f"{parent} is not a folder")

    def write(
        self, kind: str, fields: Fields, files: Mapping[str, str], unused: Collection[str] = ()
    ) -> None:
        """Fills in the templates of that kind but the `unused`, and adds or replaces `files`."""
        inside = self._in_repository
        fields = fields | {
            "short": self.short,
            "license": 'license = "BSD-3-Clause"\nlicense-files = ["LICENSE"]\n' * inside,
            "find_runtime": fragment(f"find_{'beside' if inside else 'installed'}.cmake.txt"),
            "carry_headers": fragment("carry_headers.toml.txt") * inside,
        }
        texts = {}
        for root in (_TEMPLATE / "common", _TEMPLATE / kind):
            for source in (each for each in root.rglob("*.in") if each.stem not in unused):
                relative = str(source.relative_to(root).with_suffix(""))
                relative = relative.replace("NAME", str(fields["name"]))
                relative = relative.replace("src/package/", f"src/npu_ops_{self.short}/")
                text = Template(source.read_text()).substitute(fields).rstrip("\n")
                texts[relative] = text and text + "\n"
        for relative, text in {**texts, **files}.items():
            (path := self.folder / relative).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        if inside:
            shutil.copy(self.folder.parent / "LICENSE", self.folder)
