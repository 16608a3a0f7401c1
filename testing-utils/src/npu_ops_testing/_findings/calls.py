"""Watches the embedded device for the calls that a rule is about."""

import functools
import multiprocessing.util
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from npu_ops._for_testing import embedded_devices, hide_from_dynamo
from npu_ops_testing._findings import kernel_limits, rules
from npu_ops_testing._findings.record import add_copied, notice

_Arguments = dict[str, Any]

_devices = embedded_devices()
_judged_settings: set[str | None] = {None}

# The dispatcher's numbers for these.
_FLOAT64 = {7}
_CHANNELS_LAST = {2, 3}


@functools.cache
def short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    """Those that are on the device, in lists of any depth too."""
    found = []
    for value in values:
        if type(value) is list:
            found += _tensors(value)
        elif isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_nested):
            found.append(value)
    return found


def _fallback(op: str, arguments: _Arguments, source: str = "") -> Callable[[list[Any]], None]:
    """A card copies every tensor argument to the host, and every result back."""
    given = _tensors(arguments.values())
    finding = notice(rules.FALLBACK, f"{op}, {short(given[0].dtype)}" if given else op, source)
    return lambda results: add_copied(finding, sum([x.nbytes for x in given + _tensors(results)]))


def _detour(
    op: str, detour: kernel_limits.Detour, arguments: _Arguments
) -> Callable[[list[Any]], None] | None:
    if detour.applies(arguments):
        return _fallback(op, arguments, f"op-plugin/op_plugin/ops/opapi/{detour.file}Kernel*.cpp")
    if "correction" in arguments:
        _whole_op(op, kernel_limits.STATISTICS, arguments)
    return None


def _check(op: str, limit: kernel_limits.Limit, dtype: torch.dtype, rank: int) -> None:
    if dtype in limit.refused:
        notice("dtype", f"{op} of {short(dtype)}", limit.source)
    if dtype in limit.on_ai_cpu:
        notice(rules.AI_CPU, f"{op}, {short(dtype)}", limit.source)
    if limit.limits_axes and rank > kernel_limits.MOST_AXES:
        notice("rank", f"{op} with more than {kernel_limits.MOST_AXES} axes", limit.source)


def _whole_op(op: str, limit: kernel_limits.Limit, arguments: _Arguments) -> None:
    """For an op that is watched as a whole, which hides the work within it."""
    if not arguments["self"].is_cpu:
        _check(op, limit, arguments["self"].dtype, arguments["self"].dim())


def _on_ai_cpu(op: str, source: str, arguments: _Arguments) -> None:
    notice(rules.AI_CPU, f"{op}, {short(_tensors(arguments.values())[0].dtype)}", source)


def _unusual_work(name: str, operands: list[torch.dtype], result: torch.dtype, rank: int) -> None:
    op = name.removesuffix("_")
    limit = kernel_limits.LIMITS[op.removeprefix("aten::")]
    if op == "aten::copy" and operands[1] != result and kernel_limits.FLOAT8 & set(operands):
        cast = f"a cast from {short(operands[1])} to {short(result)}"
        notice("dtype", cast, kernel_limits.CAST_SOURCE)
    _check(op, limit, result if op in kernel_limits.JUDGED_BY_RESULT else operands[0], rank)


def _conversion(arguments: _Arguments) -> None:
    if arguments["memory_format"] in _CHANNELS_LAST:
        notice("channels-last", "Tensor.to")
    # With a device beside it, the dtype is kept.
    alone = arguments["device"] is None and arguments["layout"] is None
    if alone and arguments["dtype"] in _FLOAT64 and arguments["self"].dtype != torch.float64:
        caller = sys._getframe().f_back
        if not caller or caller.f_globals.get("__name__") not in rules.CONTENT_WITH_FLOAT32:
            notice("float64", "Tensor.double")


def _allocation(arguments: _Arguments) -> None:
    # Only a call from Python says whether to pin. The others are steps of the CPU's way of doing an
    # op, which follow an operand's layout.
    if arguments["pin_memory"] is not None:
        notice("channels-last", "torch.empty")


def _always(rule: str, detail: str, _: _Arguments) -> None:
    notice(rule, detail)


def _is_contiguous(x: torch.Tensor) -> bool:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return any(x.is_contiguous(memory_format=each) for each in formats)


def _has_no_gaps(x: torch.Tensor) -> bool:
    return bool(torch.ops.aten.is_non_overlapping_and_dense(x))


def _collective(op: str, arguments: _Arguments) -> None:
    name = op.strip("_")
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    backend, _ = dist.distributed_c10d._world.pg_map.get(group, ("", None))
    if backend == "gloo" or "npu:gloo" in backend:
        notice("gloo", name)
    for names, accepts in zip(rules.HCCL_LAYOUTS[op], (_is_contiguous, _has_no_gaps), strict=True):
        if not all(map(accepts, _tensors([arguments[each] for each in names]))):
            notice("hccl-strided", name)
    if "reduce_op" in arguments:
        kind = dist.ReduceOp.RedOpType(arguments["reduce_op"]).name
        if kind in ("BAND", "BOR", "BXOR"):
            notice("hccl-reduction", f"by {kind} ({name})")
        dtypes = {each.dtype for each in _tensors(arguments.values())}
        if dtypes & {torch.float64, torch.complex128}:
            notice("hccl-reduction", f"in float64 ({name})")


def leaves_no_device(setting: str, devices: int) -> bool:
    """A card reads numbers and commas as far as they go, and stops at one that is out of range."""
    listed = re.match(r"\d{1,9}(,\d{1,9})*", setting)
    previous = -1
    for number in map(int, listed[0].split(",") if listed else []):
        if number <= previous:
            return True
        if number >= devices:
            break
        previous = number
    return previous < 0


def _use_in_fork() -> None:
    notice("fork")


def _counting() -> None:
    setting = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    if setting not in _judged_settings and leaves_no_device(setting or "", _devices.MOST):
        notice("visible-devices", repr(setting))
    _judged_settings.add(setting)


def _first_use() -> None:
    multiprocessing.util.register_after_fork(_use_in_fork, _devices.native.watch_next_use)


def _watch(op: str, look: Callable[..., Any] | None, *given: Any, **triggers: set[int]) -> None:
    if look:
        hide_from_dynamo(look)
    _devices.native.watch(op, look and functools.partial(look, *given), triggers)


def _watch_kernel_limits() -> None:
    def name(overload: str) -> str:
        return f"aten::{overload.partition('.')[0].removesuffix('_')}"

    for detour in kernel_limits.DETOURS:
        for overload in detour.overloads:
            _watch(f"aten::{overload}", _detour, name(overload), detour)
    for overload, source in kernel_limits.ON_THE_AI_CPU.items():
        _watch(f"aten::{overload}", _on_ai_cpu, name(overload), source)
    _watch("aten::index.Tensor", _whole_op, "aten::index", kernel_limits.INDEX)

    dtypes = {
        f"aten::{op}{in_place}": {*limit.refused, *limit.on_ai_cpu}
        for op, limit in kernel_limits.LIMITS.items()
        for in_place in ("", "_")
    }
    dtypes["aten::copy_"] |= kernel_limits.FLOAT8
    hide_from_dynamo(_unusual_work)
    _devices.native.watch_limits(dtypes, kernel_limits.MOST_AXES, _unusual_work)


def install() -> None:
    """Call this before our ops are imported, so that what their kernels serve is no finding."""
    for op in rules.survey()["fallbacks"]:
        if not any(part in op for part in rules.ONLY_THE_CPU_CALLS):
            _watch(op, _fallback, op.partition(".")[0])
    for op in rules.survey()["served"]:
        _watch(op, None)
    _watch_kernel_limits()
    for op in rules.HCCL_LAYOUTS:
        _watch(f"c10d::{op}", _collective, op)

    layout = {"memory_format": _CHANNELS_LAST}
    _watch("aten::_to_copy", _conversion, dtype=_FLOAT64, **layout)
    _watch("aten::empty.memory_format", _allocation, **layout)
    _watch("aten::contiguous", _always, "channels-last", "Tensor.contiguous", **layout)
    _watch("aten::clone", _always, "channels-last-ignored", "Tensor.clone", **layout)
    _watch("aten::empty_like", _always, "channels-last-ignored", "torch.*_like", **layout)

    hide_from_dynamo(_use_in_fork)
    hide_from_dynamo(_first_use)
    hide_from_dynamo(_counting)
    _devices.before_first_use, _devices.before_counting = _first_use, _counting
