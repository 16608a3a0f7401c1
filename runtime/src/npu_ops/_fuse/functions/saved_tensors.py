"""What a forward call saves, so that backward sees the values that forward saw.

Backward computes again from arguments that torch's own backward would not have saved, and which a
program is therefore free to overwrite. Such a tensor is *exposed*. A small one that is broadcast is
saved as a copy. For any other, an overwrite makes backward raise, except in a fused model, where
the user did not choose the function: there `Overwrites` finds out which tensors to copy.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from npu_ops._fuse.capture.fake_inputs import Argument
from npu_ops._fuse.capture.tracing import TracedFunction
from npu_ops._fuse.graph.buffers import Buffer, Call
from npu_ops._fuse.lowering.fx_nodes import example
from npu_ops._fuse.python_source import as_tuple
from npu_ops._fuse.symbolic_sizes import expression
from npu_ops._native import core
from torch.utils._pytree import tree_leaves

MOST_COPIED_BYTES = 2**20


class SavedTensors:
    """`arguments` are those that backward reads, and `kept` is what it reads of forward's work."""

    def __init__(
        self,
        traced: TracedFunction,
        arguments: Mapping[Argument, Buffer],
        kept: Sequence[Buffer],
        results: Sequence[Buffer],
        in_model: bool,
    ) -> None:
        self._script = traced.inputs.script
        unsaved = [each for each in arguments if each not in traced.saved_in_eager]
        self._copied = {arguments[each] for each in unsaved if _is_small_constant(traced, each)}
        shown = {_viewed(x) for at, x in enumerate(results) if at not in traced.saved_in_eager}
        exposed = [arguments[each] for each in unsaved if arguments[each] not in self._copied]
        exposed += [each for each in kept if each in shown]
        self.buffers = list(dict.fromkeys([*exposed, *arguments.values(), *kept]))
        """In the order in which they are saved, which has the exposed ones first."""
        self.exposed_count = len(exposed)
        self.overwrites = Overwrites(len(exposed)) if in_model and exposed else None

    def code(self, names: Mapping[Buffer, str]) -> str:
        """Code for the tuple of tensors to save."""
        saved = as_tuple(names[each] + ".clone()" * (each in self._copied) for each in self.buffers)
        if self.overwrites is None:
            return saved
        return f"{self._script.constant(self.overwrites.protect)}(values[0], {saved})"


class Overwrites:
    """Finds out which exposed tensors a model overwrites, for each module that makes the call.

    Until a module's first backward pass, all of them are copied and the originals are watched.
    From then on, only those that were seen to be overwritten are copied.
    """

    def __init__(self, exposed_count: int) -> None:
        self._all = range(exposed_count)
        self._to_copy: dict[int, set[int]] = {}
        # A model may run forward for ever with no backward.
        self._watches: dict[int, deque[list[Any]]] = defaultdict(lambda: deque(maxlen=256))

    def protect(self, first_argument: Any, saved: tuple[Any, ...]) -> tuple[Any, ...]:
        caller = id(first_argument) if isinstance(first_argument, torch.nn.Module) else 0
        places: Any = self._to_copy.get(caller)
        if places is None:
            self._watches[caller].append([core.Watch(saved[at]) for at in self._all])
            places = self._all
        if not places:
            return saved
        return tuple(each.clone() if at in places else each for at, each in enumerate(saved))

    def decide(self) -> None:
        """For the start of a backward pass."""
        while self._watches:
            caller, calls = self._watches.popitem()
            self._to_copy[caller] = {
                at for watches in calls for at in self._all if watches[at].is_overwritten()
            }


def _is_small_constant(traced: TracedFunction, argument: Argument) -> bool:
    """Whether it needs no gradient, and is so small beside the others that a copy costs little."""
    sizes, fake = traced.inputs.sizes, argument.fake
    if fake.requires_grad:
        return False

    def count(tensor: torch.Tensor) -> Any:
        return expression(math.prod(tensor.shape))

    tensors = filter(torch.is_tensor, tree_leaves(example(list(traced.module.graph.nodes))))
    largest = max(map(count, tensors), key=sizes.of)
    is_broadcast = fake.dim() == 0 or sizes.less(count(fake), largest)
    return is_broadcast and sizes.less(count(fake) * fake.itemsize, MOST_COPIED_BYTES + 1)


def _viewed(buffer: Buffer) -> Buffer:
    """The buffer whose memory this one shows."""
    while isinstance(buffer, Call) and buffer.is_view and buffer.reads and buffer.reads[0].dtype:
        buffer = buffer.reads[0]
    return buffer
