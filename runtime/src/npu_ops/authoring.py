"""What an op's package needs from the runtime."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from npu_ops import _kernels, _source
from npu_ops._fuse import Fused, P, R
from npu_ops._fuse.packaged import Packaged
from npu_ops._ops import Op, custom
from npu_ops._ops import aten as aten_ops
from npu_ops._ops.description import Description
from npu_ops._ops.gradients import Formula, from_formulas

__all__ = ["define_custom_op", "define_function", "define_op"]


def define_op(
    package: str,
    *,
    aten: str,
    promotes_integers: bool = False,
    gradients: Sequence[Formula] = (),
    saves_result: bool = False,
    gradients_from_result: Sequence[Formula] = (),
    rounds_operands: bool = False,
) -> Op:
    """Load the kernels of `package`, and make them serve every form of `aten` on npu tensors.

    Raises ValueError, having changed nothing, if the kernels do not fit the op.

    Args:
        package: The op's import name, `__name__` in its `__init__.py`.
        aten: The name of torch's op with no overload, such as `hypot` or `special.entr`.
        promotes_integers: Whether integer and bool inputs give the default float dtype.
            Otherwise a call with only such operands keeps the stock kernel.
        gradients: For each operand, a function that gives its gradient in torch ops, from the
            upstream gradients, the saved tensors and the scalar arguments. They serve where the
            backward kernel, the second in the library, cannot: for higher orders, say. Without
            them, torch's own derivative is used.
        saves_result: Whether backward takes the op's results in place of its operands.
        gradients_from_result: For each of two operands, its gradient as a function of the upstream
            gradient, that operand, the result and the scalar arguments. With these, the result is
            saved in place of an operand that needs no gradient. The backward kernel then takes
            one more attribute, which is 0 in that case and else 1.
        rounds_operands: Whether operands are rounded to a half result's dtype before the kernel
            sees them, as `nextafter` needs. Ops with no float result always do that.
    """
    kernels = _load(package)
    forward, backward = _roles(kernels)
    with _naming(package):
        if forward.fills:
            interface = aten_ops.describe_factory(aten)
        else:
            interface = aten_ops.describe(aten, forward.inputs, forward.attributes)
        if gradients and (len(gradients) != interface.arity or backward is None):
            raise ValueError(
                f"with gradients, there must be {interface.arity} of them, and the second kernel "
                "must be the backward one"
            )
        if gradients_from_result and (
            not len(gradients_from_result) == len(gradients) == 2
            or saves_result
            or len(interface.results) > 1
        ):
            raise ValueError(
                "gradients_from_result needs as many gradients, one result and two saved operands"
            )
        description = Description(
            **vars(interface),
            forward=forward,
            backward=backward if gradients else None,
            promotes_integers=promotes_integers,
            rounds_operands=rounds_operands or interface.float_results == 0,
            saves_result=saves_result,
            recovers=bool(gradients_from_result),
        )
    by_formula = from_formulas(description, gradients, gradients_from_result) if gradients else None
    return Op(package, kernels, description, by_formula)


def define_custom_op(package: str, *, schema: str, reference: Callable[..., Any]) -> Op:
    """Make a new op, `torch.ops.<namespace>.<name>`, that the kernels of `package` serve.

    The op broadcasts and promotes its operands, and has an `out=` form. A second kernel in the
    library is its backward kernel. Raises ValueError, having changed nothing, if they do not fit.

    Args:
        package: The op's import name, `__name__` in its `__init__.py`.
        schema: Such as `mine::scale(Tensor x, float by=2) -> Tensor`. It has up to 8 tensors, any
            float, int and bool attributes, and up to 4 results.
        reference: The op in torch ops, with the schema's arguments. It receives float32 or
            float64 tensors. It serves other devices, and gives the derivatives that the backward
            kernel cannot.
    """
    kernels = _load(package)
    forward, backward = _roles(kernels)
    with _naming(package):
        interface = custom.parse(schema)
        if torch._C._jit_get_schemas_for_operator(interface.name):
            raise ValueError(f"{interface.name} is already defined")
        if forward.fills:
            raise ValueError(f"{interface.name} needs an elementwise kernel, and not a fill")
        served = custom.Reference(interface, reference)
        description = Description(
            **vars(dataclasses.replace(interface, results=served.find_result_types())),
            forward=forward,
            backward=backward,
            promotes_integers=True,
            reference=reference,
        )
    served.define()
    return Op(
        package, kernels, description, served.gradients if description.float_results else None
    )


def define_function(package: str, *, name: str, reference: Callable[P, R]) -> Fused[P, R]:
    """Fuse `reference` with the kernels that were built into `package`, so with no compiler.

    A call whose kernels the package lacks runs `reference`, and a trace gives the reason.

    Args:
        package: The import name of a package that `new_op` wrote, `__name__` in its `__init__.py`.
        name: The function's name in that package.
        reference: The formula from which `new_op` generated the kernels.
    """
    folder = _folder_with(package, "kernels")
    if not (folder / "kernels").is_dir():
        raise ImportError(f"{package} has not been built. Install it with pip")
    plain = reference.__wrapped__ if isinstance(reference, Fused) else reference
    return Packaged(plain, name, package, folder / "kernels")


def _folder_with(package: str, built: str) -> Path:
    """An editable install keeps the built files apart from the Python ones."""
    folders = [Path(folder) for folder in sys.modules[package].__path__]
    return next((each for each in folders if (each / built).exists()), folders[0])


def _load(package: str) -> list[Any]:
    folder = _folder_with(package, "libkernels.so")
    try:
        return _kernels.load(folder / "libkernels.so", _source.read(folder))
    except (OSError, RuntimeError, UnicodeError) as error:
        runtime = metadata.version("npu-ops-runtime")
        raise ImportError(f"npu-ops-runtime {runtime} cannot load {package}: {error}") from None


def _roles(kernels: Sequence[Any]) -> tuple[Any, Any]:
    """A library lists its forward kernel, and then its backward one if it has that."""
    return kernels[0], kernels[1] if len(kernels) > 1 else None


@contextmanager
def _naming(package: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{package}: {error}") from None
