"""Takes a graph of torch's ops to programs, for a fused function and for `torch.compile` alike."""

import copy
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import torch
from npu_ops._fuse.codegen import kernel_cache, kernel_source, rendering
from npu_ops._fuse.codegen.program import Program
from npu_ops._fuse.graph import stores
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.graph.launches import Target
from npu_ops._fuse.graph.schedule import Schedule
from npu_ops._fuse.graph.values import Reduction
from npu_ops._fuse.lowering.dispatch import Lowering
from npu_ops._fuse.lowering.fx_nodes import example
from npu_ops._fuse.lowering.graph_reader import Reader
from npu_ops._fuse.symbolic_sizes import Sizes
from torch import fx
from torch.utils._pytree import tree_leaves

# A launch costs a card 2.6 us, in which 48 cores do 14 million simple steps. The host is slower.
_CARD_LAUNCH_CYCLES, _HOST_LAUNCH_CYCLES = 2**24, 2**20


class Driver:
    """Lowers `nodes`. `gradient_nodes` are those that autograd made, and `stored` end up in memory.

    With `varying`, another trace may differ in its floats. `names` and `left` are the reader's.
    `prebuilt` is the folder of the package that holds the kernels, if they are not to be built.
    """

    def __init__(
        self,
        sizes: Sizes,
        nodes: Sequence[fx.Node],
        *,
        stored: Iterable[fx.Node],
        gradient_nodes: Collection[fx.Node],
        names: Mapping[fx.Node, str],
        left: Collection[fx.Node] = (),
        varying: bool = False,
        on_host: bool = kernel_cache.ON_HOST,
        prebuilt: Path | None = None,
    ) -> None:
        tensors = [each for each in tree_leaves(example(list(nodes))) if torch.is_tensor(each)]
        is_wide = any(each.dtype == torch.float64 and not each.is_cpu for each in tensors)
        self.compute = torch.float64 if is_wide and on_host else torch.float32
        self._launch_cycles = _HOST_LAUNCH_CYCLES if on_host else _CARD_LAUNCH_CYCLES
        self._prebuilt = prebuilt
        if prebuilt:  # one set of kernels serves every size and backend, and suits a large launch
            self._launch_cycles = 0
        lowering = Lowering(sizes, self.compute, varying, gradient_nodes, bool(prebuilt))
        self.reader = Reader(lowering, nodes, stored, names, left)

    def without(self, sizes: Sizes, nodes: list[fx.Node], zeros: Collection[fx.Node]) -> "Driver":
        """With `nodes` lowered again, as `Reader.without` does it."""
        other = copy.copy(self)
        other.reader = self.reader.without(sizes, nodes, zeros)
        return other

    def program(
        self, name: str | None, roots: Iterable[Buffer], given: Collection[Buffer] = ()
    ) -> Program:
        """The program that makes `roots`, from `given` and the graph's inputs."""
        generate = functools.partial(kernel_source.generate, self.compute)
        target = Target(
            self.compute, generate, lambda op: rendering.footprint(op).cycles, self._launch_cycles
        )
        sizes = self.reader.sizes
        return Program(
            sizes, Schedule(sizes, target, roots, given), self.compute, name, self._prebuilt
        )

    def kept_for_backward(
        self, forward: Iterable[Buffer], gradients: Sequence[Buffer]
    ) -> list[Buffer]:
        """What forward makes and backward would not make again: the results of torch's ops, and of
        reductions. Forward has to have these among its roots."""
        made = stores.needs(forward)
        costly = {each for each in made if isinstance(each, Call) and _is_costly(each)}
        reduced = {stores.memory_of(x, self.compute) for x in made if isinstance(x, Reduction)}
        ends: set[Buffer] = {*costly, *reduced}
        return [each for each in stores.buffers_needed(gradients, ends) if each in ends]


def _is_costly(call: Call) -> bool:
    """Whether it is a tensor that one of torch's ops computed, alone or among other results."""
    is_item = any(isinstance(x, Call) and not x.dtype and not x.is_view for x in call.reads)
    return bool(call.dtype) and (not call.is_view or is_item)
