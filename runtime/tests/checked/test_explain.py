"""The `npu-ops explain` command."""

import argparse
import json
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
            ["[35, 50, 80, 171, 3]", ", 3] elements", "of 184 KiB", "274 MiB written",
             "hypot_backward", "summed, stays in UB for", "  Sqrt  ", "Expanding first would"],
        ),
        ("sqrt 4194304 --dtype float16 --chip 910B3", ["40 core", "8 MiB read", "by memory"]),
        ("true_divide number 1024,1024", ["4 MiB read and 4 MiB written"]),
        ("xlogy 512,512:1,512 512,512", ["rearranged by Gather"]),
        ("xlogy 1000000 1", ["then sums", "workspace"]),
        ("sqrt 4194304 --chip 950", ["on 64 core", "of 248 KiB", "128 MiB of L2"]),
        ("ones_like 1024,256", ["0 B read and 1 MiB written"]),
    ],
)  # fmt: skip
def test_explains_a_call(capsys, line, phrases):
    assert run(f"{line} --verbose") == 0
    report = capsys.readouterr().out
    assert [phrase for phrase in phrases if phrase not in report] == []


def test_the_text_leads_with_the_times_that_the_json_has(capsys):
    assert run("hypot 16384,1024 16384,1024 --chip 910B2 --json") == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert [each["name"] for each in kernels] == ["hypot", "hypot_backward"]
    assert kernels[1]["microseconds_past_l2"] < kernels[1]["microseconds"]
    assert run("hypot 16384,1024 16384,1024 --chip 910B2") == 0
    *times, last = capsys.readouterr().out.splitlines()
    assert [" ".join(line.split()) for line in times] == [
        f"{each['name']} {each['microseconds']:.1f} us, bound by memory" for each in kernels
    ]
    assert last.startswith("A model, not a measurement")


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
        ("sqrt 4 --chip 310P", "Use one of: 910B2, 910B1"),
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
