"""The modelled time on a card of each launch in this process, for `npu-ops run --profile`."""

from collections.abc import Callable
from typing import Any

from npu_ops._checked import Chip
from npu_ops._model import stock_seconds
from npu_ops._native import core
from npu_ops._torch_compat import hide_from_dynamo

_MOST_FORMS = 4096


def watch(chip: Chip, look: Callable[[int, float], None]) -> None:
    """After each later launch, call `look` with the bytes of its tensors and its seconds."""
    known: dict[bytes, float] = {}

    def on_launch(launch: Any) -> None:
        if (seconds := known.get(form := launch.form)) is None:
            if len(known) >= _MOST_FORMS:
                known.clear()
            seconds = known[form] = _seconds(launch, chip)
        look(launch.bytes_read + launch.bytes_written, seconds)

    hide_from_dynamo(on_launch)
    core.watch_launches(on_launch)


def _seconds(launch: Any, chip: Chip) -> float:
    seconds: float | None = launch.seconds(_for_a_card(launch.kernel), chip)
    if seconds is None:  # a card would run its stock op, as for float64
        return stock_seconds(launch.bytes_read, launch.bytes_written, chip)
    return seconds


def _for_a_card(kernel: Any) -> Any:
    """A kernel that was fused for the host has only its loop, so its source is built again."""
    from npu_ops._fuse.codegen import kernel_cache  # loads the fuser, which takes time

    return kernel_cache.for_a_card(kernel)
