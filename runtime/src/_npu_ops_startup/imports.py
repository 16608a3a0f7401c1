"""The one import hook, through which a module is replaced, refused, or adapted once it loads."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Change = Callable[[ModuleSpec | None], ModuleSpec | None]


class _Finder:
    def __init__(self) -> None:
        self.changes: dict[str, list[Change]] = {}
        self.distributions: dict[str, Callable[[], Any]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.changes:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        for change in self.changes[name]:
            spec = change(spec)
        return spec

    def find_distributions(self, context: Any) -> list[Any]:
        wanted = (context.name or "").lower().replace("-", "_")
        made = self.distributions.items() if context.path is sys.path else []
        return [make() for name, make in made if wanted in ("", name)]

    def invalidate_caches(self) -> None:
        pass


_finder = _Finder()


def intercept(name: str, change: Change, distribution: Callable[[], Any] | None = None) -> None:
    """Have `change` turn the spec that is found for `name`, if any, into the one that is used.

    `distribution` makes what importlib.metadata then finds under that name.
    """
    _finder.changes.setdefault(name, []).append(change)
    if distribution:
        _finder.distributions[name] = distribution
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def around_import(
    name: str, run: Callable[[ModuleType, Callable[[ModuleType], None]], None]
) -> None:
    """Have `run` load the module `name`. It gets the module, and what would have loaded it."""

    def change(spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec and spec.loader:
            execute = spec.loader.exec_module
            # One loader may serve many modules.
            vars(spec.loader)["exec_module"] = lambda module: (
                run(module, execute) if module.__spec__ is spec else execute(module)
            )
        return spec

    intercept(name, change)


def after_import(name: str, adapt: Callable[[ModuleType], None]) -> None:
    """Call `adapt` on the module `name`: now if it is loaded, and otherwise as soon as it is."""

    def run(module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
        execute(module)
        adapt(module)

    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        around_import(name, run)
