"""What `npu_ops.estimate` gives."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cost:
    """A call with its backward pass, on a card. The times are modelled, and not measured."""

    forward_us: float
    backward_us: float
    peak_bytes: int
    """The most that the call holds at once over both passes, beyond its arguments."""


UNKNOWN = Cost(math.nan, math.nan, 0)


@dataclass(frozen=True)
class Estimate:
    """Printing it gives a table of the kernels, with what bounds each."""

    chip: str
    left: list[str]
    """The ops that stay torch's, each with its reason. It is empty if the function fuses whole."""
    fused: Cost
    unfused: Cost
    """The ops that eager would launch, each at the memory's limit."""
    _table: str = field(repr=False)

    def __str__(self) -> str:
        return self._table


def in_units(count: float) -> str:
    unit = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**unit:.1f} {'KMG'[unit - 1]}iB" if unit else f"{count} bytes"
