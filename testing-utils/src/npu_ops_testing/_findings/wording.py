"""How the findings and the profile print a size and a file."""

from pathlib import Path


def size_in_words(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def short_path(file: str) -> str:
    return file.rpartition("-packages/")[2].removeprefix(f"{Path.cwd()}/")
