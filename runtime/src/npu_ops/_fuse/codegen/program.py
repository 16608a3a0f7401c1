"""A schedule as lines of Python, which allocate, launch and call."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from npu_ops import _kernels
from npu_ops._fuse.codegen import kernel_cache, kernel_source, rendering
from npu_ops._fuse.graph.buffers import Buffer, Call, Ramp
from npu_ops._fuse.graph.launches import Launch
from npu_ops._fuse.graph.schedule import Schedule
from npu_ops._fuse.graph.stores import Store
from npu_ops._fuse.graph.windows import Window
from npu_ops._fuse.python_source import Untraceable, as_tuple
from npu_ops._fuse.symbolic_sizes import ZERO, Shape, Sizes, code
from npu_ops._native import core

_NOTHING = torch.zeros((), device="cpu")  # for a kernel that only fills, since each has an input


@contextlib.contextmanager
def as_traced() -> Iterator[None]:
    """What autograd, autocast and modes do to a call is already in its graph."""
    with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        yield


def dtypes(launch: Launch) -> list[torch.dtype]:
    buffers = [*launch.reads, *(store for store, _ in launch.outputs)]
    return [each.dtype for each in buffers if each.dtype and each.device != _NOTHING.device]


def result_type(launch: Launch, compute: torch.dtype) -> torch.dtype:
    """The host's loop reads and writes this dtype in place, beside the one that it computes in."""
    halves = [each for each in dtypes(launch) if each in (torch.float16, torch.bfloat16)]
    return halves[0] if halves and compute == torch.float32 else compute


def window_arguments(buffer: Buffer, window: Window, space: Shape) -> list[Sequence[Any]]:
    """What `core.window` takes after the tensor. An axis that does not move has the size 1."""
    moves = {axis: (space[axis], source, stride) for axis, source, stride in window.moves}
    axes = [moves.get(axis, (1, 0, ZERO)) for axis in range(-len(space), 0)]
    starts = [window.start(axis) for axis in range(-len(buffer.shape), 0)]
    return [[x[0] for x in axes], starts, [x[1] for x in axes], [x[2] for x in axes]]


class Program:
    """Its distinct kernels are called `name`, `name_2` and so on, or else after their steps."""

    def __init__(
        self,
        sizes: Sizes,
        schedule: Schedule,
        compute: torch.dtype,
        name: str | None,
        prebuilt: Path | None,
    ) -> None:
        self._prebuilt = prebuilt
        self.sizes, self.schedule, self.compute = sizes, schedule, compute
        self.launches = schedule.launches
        distinct = list(dict.fromkeys(launch.kernel.body for launch in self.launches))
        counts = [distinct.index(launch.kernel.body) + 1 for launch in self.launches]
        self.kernel_names = [
            f"{name}{f'_{count}' * (count > 1)}" if name else _name_by_steps(launch)
            for count, launch in zip(counts, self.launches, strict=True)
        ]
        self._kernels: list[_kernels.Kernel] = []
        self._names: dict[Buffer, str] = {}

    def orders(self, on_host: bool) -> list[kernel_cache.Order]:
        return [
            kernel_cache.order(
                name,
                kernel_source.header({"Kernel": launch.kernel}, "fused"),
                result_type(launch, self.compute),
                on_host,
                self._prebuilt,
            )
            for name, launch in zip(self.kernel_names, self.launches, strict=True)
        ]

    def refusal(self) -> str | None:
        """Builds the kernels, and gives the reason if the backend cannot run one of them now."""
        try:
            self._kernels = kernel_cache.kernels(self.orders(kernel_cache.ON_HOST))
        except Untraceable as error:
            return str(error)
        for kernel, launch in zip(self._kernels, self.launches, strict=True):
            types = [result_type(launch, self.compute), *dtypes(launch)]
            if reason := core.why_refused(kernel, types, launch.outputs[0][0].device):
                return str(reason)
        return None

    def lines(self, given: Mapping[Buffer, str], kept: Collection[Buffer]) -> list[str]:
        """Each tensor is deleted after its last use, but for those in `kept`: `name` finds them."""
        self._names = dict(given)
        tasks, kernels = self.schedule.tasks, iter(self._kernels)
        last_use = {buffer: index for index, task in enumerate(tasks) for buffer in task.reads}
        lasting = {*kept, *self.schedule.copied, *(each.into for each in self.schedule.copied)}
        lines: list[str] = []
        for index, task in enumerate(tasks):
            lines += (
                self._call(task) if isinstance(task, Call) else self._launch(task, next(kernels))
            )
            ended = [each for each in dict.fromkeys(task.reads) if last_use[each] == index]
            lines += [f"del {self.name(each)}" for each in ended if each not in lasting]
        for launch in self.launches:
            for store, write in launch.outputs:
                if store.into and store in self.schedule.copied:
                    to, new = (
                        self._view(x, write.window, write.space) for x in (store.into, store)
                    )
                    lines.append(f"{to}.data.copy_({new})")
        if any(isinstance(task, Call) for task in tasks) or self.schedule.copied:
            return [f"with {self._constant(as_traced)}():", *(f"  {line}" for line in lines)]
        return lines

    def name(self, buffer: Buffer) -> str:
        return self._names.setdefault(buffer, f"t{len(self._names)}")

    def _constant(self, value: Any) -> str:
        return self.sizes.script.constant(value)

    def _argument(self, value: Any) -> str:
        if isinstance(value, Buffer):
            return self.name(value)
        if isinstance(value, sympy.Basic):
            return code(value)
        if isinstance(value, list):
            return f"[{', '.join(map(self._argument, value))}]"
        if isinstance(value, tuple):
            return as_tuple(map(self._argument, value))
        if isinstance(value, dict):
            pairs = (f"{self._constant(key)}: {self._argument(x)}" for key, x in value.items())
            return f"{{{', '.join(pairs)}}}"
        return self._constant(value)

    def _call(self, call: Call) -> Iterator[str]:
        if call.reason:
            report = self._argument((call.target.name(), call.reason))
            yield f"{self._constant(core.trace_fallback)}{report}"
        arguments = list(map(self._argument, call.arguments))
        arguments += [f"**{self._argument(call.keywords)}"] * bool(call.keywords)
        yield f"{self.name(call)} = {self._constant(call.target)}({', '.join(arguments)})"

    def _launch(self, launch: Launch, kernel: _kernels.Kernel) -> Iterator[str]:
        for buffer in dict.fromkeys([*launch.reads, *(store for store, _ in launch.outputs)]):
            if isinstance(buffer, Store) and buffer.into and buffer not in self.schedule.copied:
                self._names[buffer] = self.name(buffer.into)
            elif buffer not in self._names:
                yield f"{self.name(buffer)} = {self._new_tensor(buffer)}"
        space, inputs = launch.frame.space, launch.kernel.inputs
        arguments = [
            self._constant(kernel),
            self._constant(result_type(launch, self.compute)),
            self._argument(space),
            as_tuple(
                [self._view(x.buffer, x.window, space) for x in inputs]
                or [self._constant(_NOTHING)]
            ),
            as_tuple(self._view(store, write.window, space) for store, write in launch.outputs),
            as_tuple(str(each.code) for each in launch.kernel.attributes),
            str(launch.frame.row_axes),
        ]
        launching = f"{self._constant(_kernels.try_launch)}({', '.join(arguments)})"
        yield f"if why := {launching}: raise RuntimeError('npu_ops.fuse: ' + why)"

    def _new_tensor(self, buffer: Buffer) -> str:
        if isinstance(buffer, Ramp):
            options = self._argument({"dtype": buffer.dtype, "device": buffer.device})
            return f"{self._constant(torch.arange)}({code(buffer.shape[0])}, **{options})"
        layout = self._argument((buffer.shape, buffer.strides, buffer.dtype, buffer.device))
        return f"{self._constant(core.allocate)}{layout}"

    def _view(self, buffer: Buffer, window: Window, space: Shape) -> str:
        whole = window == Window.whole(buffer.shape) and len(buffer.shape) <= len(space)
        if whole and all(self.sizes.same(buffer.shape[at], space[at]) for at in window.axes):
            return self.name(buffer)
        arguments = self._argument((buffer, *window_arguments(buffer, window, space)))
        return f"{self._constant(core.window)}{arguments}"


def _name_by_steps(launch: Launch) -> str:
    return rendering.identifier("_".join(["fused", *dict.fromkeys(launch.kernel.step_names)]))
