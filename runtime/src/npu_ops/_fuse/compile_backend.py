"""`torch.compile(model, backend="npu_ops")`: kernels where ops fuse, and else aten calls."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from npu_ops._fuse.capture.tracing import is_in_place
from npu_ops._fuse.driver import Driver
from npu_ops._fuse.graph.buffers import Call
from npu_ops._fuse.graph.values import Reduction, Value, values_under
from npu_ops._fuse.lowering.dispatch import is_fill
from npu_ops._fuse.lowering.fx_nodes import CASTS, example, has_effect, is_view, name_of
from npu_ops._fuse.lowering.graph_reader import Reader
from npu_ops._fuse.python_source import LOCK, MISS, as_tuple
from npu_ops._fuse.symbolic_sizes import SYMBOLIC, Sizes, code, expression, new_script
from npu_ops._native import core
from torch import fx
from torch._decomp import decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

# Keys in a node's meta, which the partitioner copies to the node's place in either graph.
_IS_GRADIENT, _IS_ROUNDED = "npu_ops_is_gradient", "npu_ops_is_rounded"
# The partitioner saves a norm's full-size result for backward. If the norm is split into steps, it
# saves only each row's mean and deviation. Those are float32, which torch's own backward op refuses
# for a half input, so the backward ops are split too.
_NORMS = (
    torch.ops.aten.native_layer_norm.default,
    torch.ops.aten.native_layer_norm_backward.default,
    torch.ops.aten.native_group_norm.default,
    torch.ops.aten.native_group_norm_backward.default,
)


def backend(module: fx.GraphModule, inputs: Sequence[Any], **ignored: Any) -> Any:
    # A graph whose sizes depend on data is not fused, and a norm's steps would only slow it down.
    depends_on_data = any(node.meta.get("unbacked_bindings") for node in module.graph.nodes)
    steps = {norm: partial(_steps_on_npu, norm) for norm in _NORMS if not depends_on_data}
    compiler = aot_autograd(fw_compiler=_Graph, partition_fn=_partition, decompositions=steps)
    return compiler(module, inputs, **ignored)


def _steps_on_npu(norm: Any, x: torch.Tensor, *others: Any) -> Any:
    return decomposition_table[norm](x, *others) if x.device.type == "npu" else NotImplemented


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """Notes what only the joint graph can tell, and has backward compute a log-softmax again."""
    for node in joint.graph.nodes:
        is_upstream = node.op == "placeholder" and "tangent" in str(node.target)
        node.meta[_IS_GRADIENT] = is_upstream or any(
            each.meta[_IS_GRADIENT] for each in node.all_input_nodes
        )
        if name_of(node) == "_log_softmax":  # its result is a large tensor, often of float32
            while is_view(node) or name_of(node) in ("_log_softmax", *CASTS):
                node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
                node.meta.setdefault("ac_graph_id", 0)
                node = node.all_input_nodes[-1]
    # Backward may compute a half value again, and must round it if forward does.
    if (whole := _Graph(joint, inputs, plans=False)).fuses:
        with LOCK, torch._subclasses.fake_tensor.unset_fake_temporarily():
            for node in whole.driver(whole.traced_sizes).reader.rounded:
                node.meta[_IS_ROUNDED] = True
    return min_cut_rematerialization_partition(joint, inputs, **options)


class _Graph:
    """A forward or backward graph of aten calls, with a program for each kind of sizes."""

    def __init__(self, module: fx.GraphModule, _: Any, plans: bool = True) -> None:
        self._module, self._nodes = module, list(module.graph.nodes)
        self._boxed_call = True  # it takes a list and empties that, which frees inputs early
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._returned = tree_leaves(self._nodes[-1].args[0], lambda each: each is None)
        self._results = [
            each
            for each in self._returned
            if isinstance(each, fx.Node) and not isinstance(example(each), SYMBOLIC)
        ]
        self._programs: list[Callable[..., Any]] = []
        self._script = new_script()
        self._places = {str(size): (place, hint) for size, place, hint in self._sizes_of_inputs()}
        self.traced_sizes = {symbol: hint for symbol, (_, hint) in self._places.items()}
        # A generator's saved state is on the CPU, and has a size that nothing gives.
        found = [
            each
            for each in tree_leaves(example(self._nodes))
            if isinstance(each, (torch.Tensor, *SYMBOLIC)) and not getattr(each, "is_cpu", False)
        ]
        on_npu = any(torch.is_tensor(each) and each.device.type == "npu" for each in found)
        known = all(str(symbol) in self._places for each in found for symbol in free_symbols(each))
        self.fuses = on_npu and known and not any(map(is_in_place, self._nodes))
        if self.fuses and plans:
            self._plan(self.traced_sizes)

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
        if self.fuses and core.kernel_may_read([]):
            for program in self._programs:
                if (results := program(inputs)) is not MISS:
                    return results
            values = {
                name: eval(place, {"inputs": inputs}) for name, (place, _) in self._places.items()
            }
            if self._plan(values):
                return self._programs[-1](inputs)
        return fx.Interpreter(self._module).boxed_run(inputs)

    def driver(self, values: dict[str, int]) -> Driver:
        sizes = Sizes(self._script.sibling(), values)
        for name, (place, _) in self._places.items():
            sizes.script.define(name, place)

        def lowered(left: set[fx.Node]) -> Driver:
            return Driver(
                sizes,
                self._nodes,
                stored=[*self._results, *(x for x in self._nodes if x.meta.get(_IS_ROUNDED))],
                gradient_nodes={each for each in self._nodes if each.meta.get(_IS_GRADIENT)},
                # With one name for all, equal groups in different layers have the same source.
                names=dict.fromkeys(self._nodes, "x"),
                left=left,
            )

        first = lowered(set())
        return lowered(lonely) if (lonely := self._lonely(first.reader)) else first

    def _plan(self, values: dict[str, int]) -> bool:
        with LOCK, torch._subclasses.fake_tensor.unset_fake_temporarily():
            driver = self.driver(values)
            reader, script = driver.reader, driver.reader.sizes.script
            calls = [
                x
                for x in self._nodes
                if (x in reader.reasons and not is_view(x) and not is_fill(x) and x.users)
                or has_effect(x)
            ]
            results = [reader.buffer(each) for each in self._results]
            program = driver.program(None, [*map(reader.buffer, calls), *results])
            if reason := program.refusal():
                self.fuses = False
                message = f"npu_ops: a graph runs unfused, because {reason}."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return False
            for task in program.schedule.tasks:
                if isinstance(task, Call):
                    task.reason = None  # a model is expected to have ops that no kernel does
            given = {reader.buffer(node): f"a{at}" for at, node in enumerate(self._placeholders)}
            lines = program.lines(given, results)

            def shown(each: Any) -> str:
                if not isinstance(each, fx.Node):
                    return script.constant(each)
                if each in self._results:
                    return program.name(reader.buffer(each))
                return code(expression(example(each)))

            returning = f"return [{', '.join(map(shown, self._returned))}]"
            body = [f"{as_tuple(given.values())} = inputs", "inputs.clear()", *lines, returning]
            self._programs.append(script.function(["inputs"], body))
        return True

    def _lonely(self, reader: Reader) -> set[fx.Node]:
        """The elementwise ops that no other op would share a kernel with."""
        computing = {
            x for x in self._nodes if reader.is_computed(x) and not is_view(x) and not is_fill(x)
        }

        def sources(node: fx.Node) -> Iterator[fx.Node]:
            for source in node.all_input_nodes:
                while is_view(source) and source not in reader.reasons:
                    source = source.all_input_nodes[0]
                yield source

        lonely = set(computing)
        for node in computing:
            if computed := computing.intersection(sources(node)):
                lonely -= {node, *computed}
        # A bias's gradient is a lone sum, which a kernel that reads the same tensor can add up.
        read = {x for node in computing - lonely for x in sources(node)}
        lonely -= {x for x in lonely if name_of(x) == "sum" and read.issuperset(sources(x))}

        def reduces(value: Value) -> bool:
            return any(isinstance(each, Reduction) for each in values_under([value]))

        return {
            node
            for node in lonely
            if not torch.is_tensor(example(node))
            or name_of(node) == "sum"
            or not reduces(reader.value(node))
        }
