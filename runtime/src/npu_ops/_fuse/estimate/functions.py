"""Estimates a call of a function from its trace."""

from npu_ops import _checked
from npu_ops._fuse.capture.tracing import Invocation
from npu_ops._fuse.estimate import programs
from npu_ops._fuse.estimate.op_by_op import EagerRun
from npu_ops._fuse.estimate.report import UNKNOWN, Cost, Estimate, in_units
from npu_ops._fuse.functions import variant
from npu_ops._fuse.python_source import LOCK, Untraceable


def estimate(name: str, call: Invocation, chip_name: str) -> Estimate:
    if chip_name not in _checked.CHIPS:
        raise ValueError(f"there is no chip {chip_name!r}. Use one of: {', '.join(_checked.CHIPS)}")
    chip = _checked.CHIPS[chip_name]
    try:
        traced = variant.trace(name, call, on_host=False)
    except Untraceable as error:
        said = f"{name} runs unfused, because {error}."
        return Estimate(chip_name, [f"{name} ({error})"], UNKNOWN, UNKNOWN, said)
    try:
        passes = [list(programs.lines(each, chip)) for each in traced.programs]
    except Untraceable as error:
        raise RuntimeError(f"the kernels of {name} cannot be modelled, because {error}") from None
    fakes = (each.fake for each in traced.traced.inputs.arguments.values())
    with LOCK:
        eager = EagerRun(call, chip, next(each.device for each in fakes if not each.is_cpu))
    peak, held = programs.memory(traced.forward, traced.lasting)
    if traced.gradients:
        peak = max(peak, held + programs.memory(traced.gradients.whole, traced.gradients.all)[0])
    ours = [sum(line.seconds for line in each) * 1e6 for each in [*passes, []][:2]]
    theirs = [sum(each) * 1e6 for each in eager.passes]

    table = [f"{name}, with times that are modelled for an Ascend {chip_name}, and not measured"]
    for index, (title, lines) in enumerate(zip(("forward", "backward"), passes, strict=False)):
        table += [f"{title}:", *(f"  {line.text}" for line in lines)]
        if ours[index]:
            table.append(
                f"  {ours[index]:.1f} us, against {theirs[index]:.1f} us for its "
                f"{len(eager.passes[index])} ops one by one: "
                f"{theirs[index] / ours[index]:.1f} times as fast"
            )
    table.append(f"memory: a peak of {in_units(peak)}, against {in_units(eager.peak_bytes)}")
    left = [line.left for lines in passes for line in lines if line.left]
    costs = Cost(ours[0], ours[1], peak), Cost(theirs[0], theirs[1], eager.peak_bytes)
    return Estimate(chip_name, left, *costs, "\n".join(table))
