"""What an op's package needs from the runtime."""

import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from npu_ops._native import core
from npu_ops._ops import Formula, Op

__all__ = ["define_op"]


def define_op(
    package: str,
    *,
    aten: str,
    promotes_integers: bool = False,
    gradients: Sequence[Formula] = (),
    saves_result: bool = False,
) -> Op:
    """Load the kernels of `package`, and make them serve every form of `aten` on npu tensors.

    Args:
        package: The op's import name, `__name__` in its `__init__.py`.
        aten: The name of torch's op, without a namespace or an overload.
        promotes_integers: Whether integer and bool inputs give the default float dtype.
        gradients: For each operand, a function of the upstream gradient and the saved tensors
            that gives its gradient in torch ops. They serve where the backward kernel, the
            second in the library, cannot: for higher orders, say. Without them, torch's own
            derivative is used.
        saves_result: Whether backward takes the op's result in place of its operands.
    """
    folders = [Path(folder) for folder in sys.modules[package].__path__]
    # An editable install keeps the built files apart from the Python ones.
    folder = next((each for each in folders if (each / "libkernels.so").exists()), folders[0])
    try:
        source = (folder / "kernel.h").read_text(encoding="utf-8")
        kernels = core.load_kernels(str(folder / "libkernels.so"), source)
    except (OSError, RuntimeError) as error:
        runtime = metadata.version("npu-ops-runtime")
        raise ImportError(f"npu-ops-runtime {runtime} cannot load {package}: {error}") from None
    arity = kernels[0].inputs
    expected = (2 if saves_result else arity + 1, arity)
    if gradients and (
        len(gradients) != arity or [(k.inputs, k.outputs) for k in kernels[1:2]] != [expected]
    ):
        raise ValueError(
            f"{package}: with gradients, there must be {arity} of them, and the second kernel "
            f"must have {expected[0]} inputs and {expected[1]} outputs"
        )
    return Op(package, kernels, aten, promotes_integers, gradients, saves_result)
