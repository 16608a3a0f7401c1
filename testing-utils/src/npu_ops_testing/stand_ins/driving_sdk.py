"""`mx_driving`, with those of its ops that are installed from npu-ops."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

from npu_ops._for_testing import import_installed
from npu_ops_testing.stand_ins import add_module

_NAME = "mx_driving"


def _load_real() -> bool:
    spec = importlib.machinery.PathFinder.find_spec(_NAME)
    if spec is None or spec.origin is None or spec.loader is None:
        return False
    # Its extension links the real torch_npu, which would abort a process that has our device.
    if any(Path(spec.origin).parent.glob("_C*.so")):
        return False
    sys.modules[_NAME] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[_NAME])
    except (ImportError, OSError, AttributeError):
        for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
            del sys.modules[name]
        return False
    return True


def load() -> None:
    """Put the real package in `sys.modules` if it can load, and otherwise the stand-in."""
    if not _load_real():
        replace()


def replace() -> None:
    """Put the stand-in in `sys.modules`.

    An op belongs in it if its package has mx_driving's pair of names: a function, and an autograd
    Function that is named after it, as `some_op` and `SomeOp`.
    """
    top = add_module(_NAME)
    add_module(f"{_NAME}.ops")
    for op in import_installed():
        package = sys.modules[op.package]
        names = (op.name, op.name.title().replace("_", ""))
        if all(hasattr(package, name) for name in names):
            add_module(f"{_NAME}.ops.{op.name}", **{name: getattr(package, name) for name in names})
            setattr(top, op.name, getattr(package, op.name))
