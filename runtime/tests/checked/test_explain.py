"""The `npu-ops explain` command."""

import argparse
import signal

import pytest
from _npu_ops_cli import explain


def run(line):
    parser = argparse.ArgumentParser()
    explain.add_arguments(parser)
    return explain.run(parser.parse_args(line.split()))


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        (
            "hypot 35,50,80,1,3 35,1,80,171,3",
            ["[35, 50, 80, 171, 3]", "171, 3] elements", "of 184 KiB", "274 MiB written",
             "hypot_backward", "summed, stays in UB for", "  Sqrt  ", "at the fitted rates",
             "expanding first would move 3.766 GiB in 2,246."],
        ),
        ("sqrt 4194304 --dtype float16 --chip 910B3", ["on 40 core", "8 MiB read", "by   memory"]),
        ("true_divide number 1024,1024", ["4 MiB read and 4 MiB written"]),
        ("xlogy 512,512:1,512 512,512", ["rearranged by Gather"]),
        ("xlogy 1000000 1", ["then sums", "workspace"]),
        ("sqrt 4194304 --chip 950", ["on 64 core", "of 248 KiB", "1.6 TB/s"]),
        ("ones_like 1024,256", ["0 B read and 1 MiB written"]),
    ],
)  # fmt: skip
def test_explains_a_call(capsys, line, phrases):
    assert run(line) == 0
    report = capsys.readouterr().out
    assert report.startswith("A model, not a measurement")
    assert [phrase for phrase in phrases if phrase not in report] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cbrt 4", "'cbrt' is not an installed op. Use one of: "),
        ("hypot 4", "hypot takes 2 operand(s), not 1"),
        ("hypot 4 5", "[4] and [5] do not broadcast"),
        ("hypot number number", "at least one operand must be a shape"),
        ("sqrt 4x4", "'4x4' is not a shape"),
        ("sqrt 0,4", "'0,4' is not a shape"),
        ("sqrt 4,4:1", "'4,4:1' is not a shape"),
        ("sqrt 4:-1", "'4:-1' is not a shape"),
        ("sqrt 99999999999999999999", "is not a shape"),
        ("hypot 524288,1 524288", "past the model's limit of 8,589,934,592"),
        (f"hypot {','.join(['2,1'] * 19)} {','.join(['1,2'] * 19)}", "past the model's limit"),
        (f"hypot {','.join(['2,1'] * 16)} {','.join(['1,2'] * 16)}", "limit of 256 steps"),
        ("sqrt 2147483648:64", "limit of 30 million instructions"),
        ("sqrt 4 --chip 310P", "Use one of: 910B1, 910B3"),
    ],
)
def test_bad_arguments_are_explained(capsys, line, message):
    assert run(line) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_ctrl_c_stops_the_model(monkeypatch):
    # Signals that wait for the model's end arrive as one, so a third shows that it looks for them.
    within_the_model = []

    def interrupt(_, frame):
        within_the_model.append(frame.f_code.co_name == "simulate")
        if sum(within_the_model) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(explain, "_MOST_WORK", None)
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        assert run("sqrt 1073741824:64") == 130
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
