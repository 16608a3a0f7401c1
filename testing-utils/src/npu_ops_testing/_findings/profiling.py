"""Charges each piece of work on the embedded device to a line of source, at a card's prices."""

import functools
import inspect
import os
import sys
import threading
from types import CodeType, FrameType
from typing import NamedTuple

import torch
from npu_ops._for_testing import (
    CHIPS,
    bytes_moved,
    embedded_devices,
    hide_from_dynamo,
    stock_seconds,
    watch_launches,
)
from npu_ops_testing._findings import profile
from npu_ops_testing._findings.record import distance_of

_LEFT_OUT = {
    **dict.fromkeys(
        ["mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "vdot", "linear"],
        profile.MATRIX_PRODUCTS,
    ),
    **dict.fromkeys(
        ["_addmm_activation", "_int_mm", "_scaled_mm", "_grouped_mm", "_trilinear"],
        profile.MATRIX_PRODUCTS,
    ),
    "transfer": profile.TRANSFERS,
}
_LEFT_OUT_BY_PART = {
    "convolution": profile.CONVOLUTIONS,
    "_conv": profile.CONVOLUTIONS,
    "attention": profile.ATTENTION,
    "_transformer_encoder": profile.ATTENTION,
}
# The parts of torch that are worth a row of their own.
_TORCHS_OWN_ROWS = ("/torch/optim/", "/torch/nn/utils/clip_grad", "/torch/amp/grad_scaler")
_MOST_NODES = 1 << 18

_native = embedded_devices().native
_chip = CHIPS[profile.CHIP]
_peak = 0


class _Place(NamedTuple):
    function: str
    file: str
    first_line: int
    line: int


_NOWHERE = _Place("(no Python caller)", "", 0, 0)
_ATTENTION = _Place("(a step of attention)", "", 0, 0)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.makers: dict[int, _Place] = {}
        """By sequence number, the place that made each of the latest autograd nodes."""
        self.next_node = 0
        self.last_place = _NOWHERE


_thread = _Thread()


@functools.cache
def _has_rows(file: str) -> bool:
    if file.startswith("<"):  # generated code, unless it is the user's whole program
        return file in ("<string>", "<stdin>")
    return distance_of(file) < 2 or any(part in file for part in _TORCHS_OWN_ROWS)


def _place_in(code: CodeType, line: int) -> _Place:
    name = getattr(code, "co_qualname", code.co_name)  # Python 3.10 has only the short one
    return _Place(name, code.co_filename, code.co_firstlineno, line)


def _fused_place(frame: FrameType | None) -> _Place | None:
    """The function whose generated program `frame` runs. Its own code is not on the stack."""
    while frame and not _has_rows(frame.f_code.co_filename):
        if frame.f_code.co_name == "__call__" and "/npu_ops/" in frame.f_code.co_filename:
            function = inspect.unwrap(frame.f_locals["self"])
            if code := getattr(function, "__code__", None):
                return _place_in(code, code.co_firstlineno)
        frame = frame.f_back
    return None


def _place() -> _Place:
    """The innermost line outside torch. In backward, the line that made the running node."""
    if _native.is_within_attention():
        return _ATTENTION
    frame: FrameType | None = sys._getframe()
    program = None
    is_forward_code = torch.is_grad_enabled()  # as when a checkpoint runs its forward again
    while frame and not _has_rows(file := frame.f_code.co_filename):
        if file.endswith("stand_ins/torch_npu/_attention.py"):
            return _ATTENTION
        program = program or (frame if file == "<npu_ops.fuse>" else None)
        is_forward_code &= frame.f_code.co_name != "_engine_run_backward"
        frame = frame.f_back
    node = None if is_forward_code else torch._C._current_autograd_node()
    if node is not None and (maker := _thread.makers.get(node._sequence_nr())):
        return maker
    return _fused_place(program) or (_place_in(frame.f_code, frame.f_lineno) if frame else _NOWHERE)


def _note_nodes(next_node: int, within_call: bool) -> None:
    # A fused function makes its node outside the dispatcher, just after its last launch.
    place = _place() if within_call else _thread.last_place
    for number in range(max(_thread.next_node, next_node - _MOST_NODES), next_node):
        _thread.makers[number] = place
        _thread.makers.pop(number - _MOST_NODES, None)
    _thread.next_node = next_node


def _note_memory() -> None:
    global _peak
    if (growth := _native.bytes_in_use() - _peak) > 0:
        _peak += growth
        profile.counters.add((profile.PEAK,), 0, growth)


def _charge(size: int, seconds: float) -> None:
    _note_memory()
    _thread.last_place = _place()
    if _thread.last_place is not _ATTENTION:
        profile.counters.add(_thread.last_place, 1, size, round(seconds * 1e9))


@functools.cache
def _kind_left_out(op: str) -> str | None:
    by_part = (kind for part, kind in _LEFT_OUT_BY_PART.items() if part in op)
    return _LEFT_OUT.get(op) or (None if "_convert" in op else next(by_part, None))


def _note_work(name: str, read: dict[str, int], written: int, writes_first: bool) -> None:
    op = name.removeprefix("aten::").removesuffix("_")
    if kind := _kind_left_out(op):
        _note_memory()
        profile.counters.add((kind,), 1)
        return
    moved = bytes_moved(op, read, written, writes_first)
    if sum(moved):
        _charge(sum(moved), stock_seconds(*moved, _chip))


def _forget_peak() -> None:
    global _peak
    _peak = 0


@functools.cache
def install() -> None:
    for look in (_note_nodes, _note_work):
        hide_from_dynamo(look)
    _native.watch_nodes(_note_nodes)
    _native.watch_work(_note_work)
    watch_launches(_chip, _charge)
    os.register_at_fork(after_in_child=_forget_peak)
