"""Runs a formula as it is written on fake tensors, to see eager's own launches and memory."""

import weakref
from typing import Any

import torch
from npu_ops._checked import Chip
from npu_ops._fuse.capture.tracing import Invocation
from npu_ops._fuse.estimate import traffic
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


class EagerRun(TorchDispatchMode):
    """Has the seconds of each launch in either pass, and the peak of memory."""

    def __init__(self, call: Invocation, chip: Chip, device: torch.device) -> None:
        super().__init__()
        self.passes: list[list[float]] = [[]]
        self.peak_bytes = self._bytes = 0
        self._chip = chip
        faking = _Faking(device)
        with faking.mode:
            values = tree_map_only(torch.Tensor, faking.fake, list(call.values))
            with faking, self:
                results = [x for x in tree_leaves(call.run(values)) if getattr(x, "grad_fn", None)]
            self.passes.append([])
            if results:
                upstream = list(map(torch.empty_like, results))
                leaves = [fake for _, fake in faking.fakes.values() if fake.requires_grad]
                with self, torch.autograd.set_multithreading_enabled(False):
                    torch.autograd.grad(results, leaves, upstream, allow_unused=True)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        if seconds := traffic.seconds(op, args, results, self._chip):
            self.passes[-1].append(seconds)
        old = {id(each) for each in _storages((args, kwargs))}
        for storage in (each for each in _storages(results) if id(each) not in old):
            self._hold(storage.nbytes())
            weakref.finalize(storage, self._hold, -storage.nbytes())
        return results

    def _hold(self, count: int) -> None:
        self._bytes += count
        self.peak_bytes = max(self.peak_bytes, self._bytes)


def _storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each.untyped_storage() for each in tensors if not each.is_cpu]


class _Faking(TorchFunctionMode):
    """Puts a fake tensor in the place of each real one, such as a module's weight."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.fakes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.mode, self._device = FakeTensorMode(allow_non_fake_inputs=True), device

    def fake(self, real: torch.Tensor) -> torch.Tensor:
        if isinstance(real, FakeTensor):
            return real
        if id(real) not in self.fakes:
            device = self._device if real.is_meta else real.device
            # Made without any mode, so that it does not count as the function's own memory.
            with _disable_current_modes():
                layout = torch.empty_strided(
                    real.shape, real.stride(), dtype=real.dtype, device="meta"
                )
                made = FakeTensor(self.mode, layout, device)
            self.fakes[id(real)] = real, made.requires_grad_(real.requires_grad)
        return self.fakes[id(real)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, self.fake, (args, kwargs or {}))
        return func(*args, **kwargs)
