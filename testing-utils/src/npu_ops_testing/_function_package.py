"""Writes the package of a user's function, with the kernels that `fuse` generates for it."""

import json
import textwrap
from collections.abc import Sequence

from npu_ops._for_testing import packaged
from npu_ops_testing import _example_calls as calls
from npu_ops_testing._deriving import guesses
from npu_ops_testing._deriving.coverage import Coverage
from npu_ops_testing._deriving.script import UsersFunction
from npu_ops_testing._writing import Fields, Package


def write(
    module: str, name: str, package: Package, examples: Sequence[str], guess: bool
) -> list[str]:
    """Gives what to tell the author. Raises ValueError, having written nothing, if it cannot."""
    given = list(map(calls.parse, examples))
    if not (given or guess):
        raise ValueError("with --no-guesses, it needs an --example")
    users = UsersFunction(module, name)
    coverage = Coverage(users.function, name)
    for each in given:
        coverage.add_example(each)
    if guess:
        try:
            coverage.add_guesses(guesses.layouts(users.function, coverage.check_whole))
        except ValueError:
            if not given:
                raise
    if not coverage.tested:
        raise ValueError(
            "no test could check it, since its results are not finite for any input that was "
            "tried, or every example is too large to run. Add a small --example"
        )
    reference = users.reference(list(map(calls.parse, coverage.tested)))
    notes = [
        f"At run time the package imports `{each}`, which must be installed beside it."
        for each in reference.needs
    ]
    summary = [*_summary(name, coverage), *coverage.notes, *users.notes, *notes]
    record = {**packaged.versions(), "calls": coverage.kinds}
    files = {f"csrc/{x.name}_{digest}.h": x.source for digest, x in coverage.kernels.items()}
    files[f"csrc/{packaged.RECORD}"] = json.dumps(record) + "\n"
    fields = _fields(name, package, coverage) | {
        "reference": reference.text,
        "summary": "\n\n".join(x if "\n" in x else textwrap.fill(x, 100) for x in summary),
    }
    package.write("function", fields, files)
    return summary


def _summary(name: str, coverage: Coverage) -> list[str]:
    listed = "\n".join(f"    {name}({calls.text(each)})" for each in coverage.listed)
    said = [f"Its {len(coverage.kernels)} kernels serve calls like these, at other sizes too:"]
    said.append(listed + "\n")
    if any(spec.dtype is None for each in coverage.listed for _, spec in calls.specs(each)):
        said.append("`float` stands for float32, bfloat16 and float16.")
    if coverage.gradients:
        sets = "; ".join(", ".join(each) for each in coverage.gradients)
        said.append(f"It runs with no gradients, or with those of: {sets}.")
    return said


def _fields(name: str, package: Package, coverage: Coverage) -> Fields:
    module = f"npu_ops_{package.short}"
    targets = []
    for digest, kernel in coverage.kernels.items():
        types = " ".join(sorted(str(x).removeprefix("torch.") for x in kernel.result_types))
        targets.append(f"npu_ops_add_fused_kernel({module} {kernel.name} {digest} {types})")
    targets.append(f"install(FILES csrc/{packaged.RECORD} DESTINATION {module}/kernels)")
    # Another version may generate other text, for which the package would have no kernels.
    runtime = f"npu-ops-runtime=={packaged.versions()['npu-ops-runtime']}"
    wheels = sorted(coverage.wheels)
    return {
        "name": name,
        "function": name,
        "dependencies": json.dumps([runtime, *(each.replace("_", "-") for each in wheels)]),
        "wheels": "".join(f"import {x}  # noqa: F401  (its kernel is a step)\n" for x in wheels),
        "entry_point": "",
        "targets": "\n".join(targets),
        "launches": "".join(
            f"        {json.dumps(call)}: {counts},\n" for call, counts in coverage.tested.items()
        ),
        "more": _attribute("partly_fused", coverage.partly_fused)
        + _attribute("traced_only", coverage.traced_only),
    }


def _attribute(name: str, written: Sequence[str]) -> str:
    lines = "".join(f"        {json.dumps(each)},\n" for each in written)
    return lines and f"    {name} = (\n{lines}    )\n"
