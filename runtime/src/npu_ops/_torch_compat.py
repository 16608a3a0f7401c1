"""Every difference in Python between the torch versions that we support.

Code elsewhere is written for the newest, and takes from here whatever an older one lacks or spells
in another way. csrc/torch_compat.h does the same for C++.
"""

from collections.abc import Callable
from typing import Any

import torch


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keep dynamo out of `function` and all that it calls.

    torch.compiler.disable would do, but importing dynamo takes seconds.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
