"""`torch.compile(model, backend="npu_ops")`: kernels where ops fuse, and else aten calls."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from npu_ops._fuse.capture.tracing import is_in_place
from npu_ops._fuse.codegen import kernel_cache
from npu_ops._fuse.codegen.program import Program
from npu_ops._fuse.graph.scheduling import Schedule
from npu_ops._fuse.lowering.dispatch import Lowering, example, is_fill
from npu_ops._fuse.lowering.graph_reader import Reader, has_effect, is_view
from npu_ops._fuse.python_source import LOCK, MISS, as_tuple
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, code, expression, new_script
from npu_ops._native import core
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves


def backend(module: fx.GraphModule, inputs: Sequence[Any], **ignored: Any) -> Any:
    compile_both = aot_autograd(
        fw_compiler=_Graph, partition_fn=min_cut_rematerialization_partition
    )
    return compile_both(module, inputs, **ignored)


class _Graph:
    """A forward or backward graph of aten calls, with a program for each kind of sizes."""

    def __init__(self, module: fx.GraphModule, _: Any) -> None:
        self._module, self._nodes = module, list(module.graph.nodes)
        self._boxed_call = True  # it takes a list and empties that, which frees inputs early
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._programs: list[Callable[..., Any]] = []
        self._places = {str(size): (place, hint) for size, place, hint in self._sizes_of_inputs()}
        found = [
            each
            for each in tree_leaves(example(self._nodes))
            if isinstance(each, (torch.Tensor, *SYMBOLIC))
        ]
        dtypes = {
            each.dtype for each in found if torch.is_tensor(each) and each.device.type == "npu"
        }
        wide = kernel_cache.ON_HOST and {x for x in dtypes if x.is_floating_point} == {
            torch.float64
        }
        mutates = any(map(is_in_place, self._nodes))
        # A generator's saved state is on the CPU, and has a size that nothing gives.
        found = [each for each in found if not getattr(each, "is_cpu", False)]
        known = all(str(symbol) in self._places for each in found for symbol in free_symbols(each))
        self._fuses = bool(dtypes) and known and not mutates
        self._lowering = Lowering(Sizes(new_script(), {}), torch.float64 if wide else torch.float32)
        self._lowering.splits_reductions = False
        if self._fuses:
            self._plan({symbol: hint for symbol, (_, hint) in self._places.items()})

    def _sizes_of_inputs(self) -> Iterator[tuple[sympy.Symbol, str, int]]:
        """Each symbol that an input gives, with the code that reads it and its traced value."""
        for index, given in enumerate(example(self._placeholders)):
            found = {"": given}
            if isinstance(given, torch.Tensor) and given.layout == torch.strided:
                found = {f".size({axis})": size for axis, size in enumerate(given.shape)}
                found |= {f".stride({axis})": size for axis, size in enumerate(given.stride())}
                found[".storage_offset()"] = given.storage_offset()
            for reading, size in found.items():
                if (
                    isinstance(size, torch.SymInt)
                    and expression(size).is_Symbol
                    and size.node.has_hint()
                ):
                    yield expression(size), f"inputs[{index}]{reading}", size.node.hint

    def __call__(self, inputs: list[Any]) -> Any:
        if self._fuses and core.kernel_may_read([]):
            for program in self._programs:
                if (results := program(inputs)) is not MISS:
                    return results
            values = {
                name: eval(place, {"inputs": inputs}) for name, (place, _) in self._places.items()
            }
            if self._plan(values):
                return self._programs[-1](inputs)
        return fx.Interpreter(self._module).boxed_run(inputs)

    def _plan(self, values: dict[str, int]) -> bool:
        with LOCK, torch._subclasses.fake_tensor.unset_fake_temporarily():
            sizes = Sizes(self._lowering.sizes.script.sibling(), values)
            for name, (place, _) in self._places.items():
                sizes.script.define(name, place)
            reader = self._read(sizes, set())
            reader = self._read(sizes, self._lonely(reader))
            (returned,) = self._nodes[-1].args
            tensors = [
                each
                for each in returned
                if isinstance(each, fx.Node) and not isinstance(example(each), SYMBOLIC)
            ]
            calls = [
                x
                for x in self._nodes
                if (x in reader.reasons and not is_view(x) and not is_fill(x) and x.users)
                or has_effect(x)
            ]
            results = [reader.buffer(each) for each in tensors]
            schedule = Schedule(
                sizes, self._lowering.compute, [*map(reader.buffer, calls), *results], large=True
            )
            program = Program(sizes, schedule, None)
            if reason := program.refusal():
                self._fuses = False
                warnings.warn(
                    f"npu_ops: a graph runs unfused, because {reason}.",
                    RuntimeWarning,
                    stacklevel=2,
                )
                return False
            names = [f"a{index}" for index in range(len(self._placeholders))]
            given = {
                reader.buffer(node): name
                for node, name in zip(self._placeholders, names, strict=True)
            }
            lines = program.lines(given, results, for_function=False)

            def shown(each: Any) -> str:
                if each in tensors:
                    return program.name(reader.buffer(each))
                return (
                    code(expression(example(each)))
                    if isinstance(each, fx.Node)
                    else sizes.script.constant(each)
                )

            body = [f"{as_tuple(names)} = inputs", "inputs.clear()", *lines]
            self._programs.append(
                sizes.script.function(
                    ["inputs"], [*body, f"return [{', '.join(map(shown, returned))}]"]
                )
            )
        return True

    def _read(self, sizes: Sizes, left: set[fx.Node]) -> Reader:
        lowering = copy.copy(self._lowering)
        lowering.sizes = sizes
        # With one name for all, equal groups in different layers have the same source.
        reader = Reader(lowering, dict.fromkeys(self._nodes, "x"), left)
        reader.read(self._nodes)
        return reader

    def _lonely(self, reader: Reader) -> set[fx.Node]:
        """The ops that no other would share a kernel with."""
        computing = {
            x for x in self._nodes if reader.is_computed(x) and not is_view(x) and not is_fill(x)
        }
        lonely = set(computing)
        for node in computing:
            for source in node.all_input_nodes:
                while is_view(source) and source not in reader.reasons:
                    source = source.all_input_nodes[0]
                if source in computing:
                    lonely -= {node, source}
        return lonely
