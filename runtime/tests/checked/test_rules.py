"""Each rule of the checker, tripped by a kernel that is wrong on purpose."""

import re
from pathlib import Path

import pytest
import torch
from npu_ops._checked import CHIPS
from npu_ops._model import simulate

HERE = Path(__file__).parent
# These are found when the pipe closes, so the report's place is where that was opened.
FOUND_AT_THE_END = {"leaks", "never_waits"}


def marked_lines(file, definition):
    """(name, rule, line, core) for each line that names a rule in its comment."""
    name = None
    for number, line in enumerate((HERE / file).read_text().splitlines(), start=1):
        if defined := re.match(definition, line):
            name = defined[1]
        if name and (
            marked := re.search(r"[;)}]  // (?!namespace)([a-z-]+)(?: on core (\d))?$", line)
        ):
            yield pytest.param(name, marked[1], number, int(marked[2] or 0), id=name)


WRONG_PROGRAMS = list(marked_lines("programs.cpp", r"PROGRAM\((\w+)\)"))
WRONG_STAGES = list(marked_lines("stages.cpp", r"struct (\w+)"))


@pytest.mark.parametrize(("name", "rule", "line", "core"), WRONG_PROGRAMS)
def test_wrong_program_is_reported_with_its_rule_line_and_core(run_program, name, rule, line, core):
    _, fault = run_program(name, blocks=core + 1)
    assert f"kernel {name} broke the rule '{rule}'" in fault
    line = r"\d+" if name in FOUND_AT_THE_END else line
    assert re.search(rf"programs\.cpp:{line} on core {core}:", fault), fault


def test_leak_names_the_allocation(run_program):
    (line,) = (case.values[2] for case in WRONG_PROGRAMS if case.id == "leaks")
    assert f"allocated at programs.cpp:{line} " in run_program("leaks")[1]


@pytest.mark.parametrize(
    "name",
    ["copies", "fills_ub_exactly", "copies_out_twice_with_a_barrier", "chains_round_a_select"],
)
def test_right_program_passes(run_program, name):
    output, fault = run_program(name)
    assert fault is None
    assert output.tolist() == list(range(128))


@pytest.mark.parametrize("blocks", [0, 65536])
def test_number_of_blocks_is_checked(run_program, blocks):
    assert "'parameter-range' at its launch" in run_program("copies", blocks=blocks)[1]


def run_stage(kernel):
    output = torch.zeros(5000)
    simulate(kernel, torch.float32, [torch.ones(5000)], [output], CHIPS["910B1"])
    return output


@pytest.mark.parametrize(("struct", "rule", "line", "core"), WRONG_STAGES)
def test_wrong_stage_raises(stages, struct, rule, line, core):
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", struct).lower()
    report = f"kernel {name} broke the rule '{rule}' .*at stages.cpp:{line} on core {core}"
    with pytest.raises(RuntimeError, match=report):
        run_stage(stages[name])
    assert run_stage(stages["identity"]).eq(1).all()


def test_absent_tensors_are_called_by_their_names(stages):
    x, out = torch.ones(100), torch.zeros(100)
    with pytest.raises(RuntimeError, match="a tensor with no memory"):
        run_stage(stages["uses_an_empty_tensor"])
    with pytest.raises(RuntimeError, match="the unwanted output 0; ask"):
        simulate(stages["ignores_wants"], torch.float32, [x, x], [None, out], CHIPS["910B1"])
    with pytest.raises(RuntimeError, match="input 1, which by kReads no wanted output needs"):
        simulate(stages["ignores_wants"], torch.float32, [x, None], [out, None], CHIPS["910B1"])


def test_a_stage_prints_once_for_each_run(stages, capfd):
    x = torch.tensor([1.5, -2.0, 1e-3])
    simulate(stages["prints"], torch.float32, [x], [torch.zeros(3)], CHIPS["910B1"])
    count, title, values = capfd.readouterr().out.splitlines()
    assert count == "count=64"
    assert title.startswith("DumpTensor: desc=7, 4 of float, at stages.cpp:")
    assert values.startswith("[1.5, -2, 0.00100000005, ")


def test_every_rule_is_tripped_and_documented():
    runtime = HERE.parents[1]
    rules = set(
        re.findall(r'\[\] = "(.+)"', (runtime / "csrc/backends/checked/fault.h").read_text())
    )
    assert {case.values[1] for case in WRONG_PROGRAMS + WRONG_STAGES} == rules
    page = (runtime.parent / "docs/reference/checker.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) >= rules
