"""That the benchmark runs and reports. No test here judges a speed."""

import dataclasses
import json

import pytest
from _npu_ops_cli import main
from _npu_ops_cli.bench import cases, report, timing
from npu_ops import _ops, disabled

OPS = {op.name: op for op in _ops.import_installed()}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    monkeypatch.setattr(timing, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(timing, "_ROUNDS", 2)
    monkeypatch.setattr(timing, "_ATTEMPTS", 1)


def test_it_prints_progress_and_writes_json_and_a_plot(tmp_path, capsys):
    files = ["--json", str(tmp_path / "out.json"), "--plot", str(tmp_path / "out.png")]
    assert main(["bench", "sqrt", "--only", "call", "train", "layout", *files]) == 0
    written = json.loads((tmp_path / "out.json").read_text())
    count = len(written["rows"])
    assert f"[{count}/{count}] sqrt" in capsys.readouterr().out
    assert {case["group"] for case in written["rows"]} == {"call", "train", "layout", "sizes"}
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_ratio_is_the_fastest_peers_time_over_ours_round_by_round(monkeypatch):
    times = {"ours": [1, 2, 1, 4, 2], "torch eager": [9] * 5, "NumPy/SciPy": [2, 2, 5, 12, 8]}
    monkeypatch.setattr(timing, "_rounds", lambda calls: {name: times[name] for name in calls})
    case = next(cases.plan("call", OPS["hypot"]))
    result = timing.measure(dataclasses.replace(case, against=["torch eager", "NumPy/SciPy"]))
    assert (result.baseline, result.ratio, result.quartiles) == ("NumPy/SciPy", 3, (2, 4))
    assert result.seconds == {"ours": 2, "torch eager": 9, "NumPy/SciPy": 5}
    assert not result.stable


def test_a_missed_target_is_marked():
    result = timing.measure(next(cases.plan("call", OPS["hypot"])))
    missed = dataclasses.replace(result, ratio=0.5)
    assert "MISSED" in report.line(missed)
    assert report.summary([missed, dataclasses.replace(result, ratio=2)]) == "1 of 2 targets met"


def test_it_will_not_time_a_fallback_or_a_wrong_result(monkeypatch):
    case = next(cases.plan("call", OPS["hypot"]))
    with disabled(), pytest.raises(RuntimeError, match="fell back"):
        timing.measure(case)
    work = case.make()
    work.on_device[0].add_(1)
    with pytest.raises(AssertionError, match="not close"):
        timing.measure(dataclasses.replace(case, make=lambda: work))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["cbrt"], "no op named cbrt; installed: "), (["--json", "missing/out.json"], "cannot write")],
)
def test_bad_arguments_fail_before_measuring(arguments, message, capsys):
    assert main(["bench", *arguments]) == 2
    printed = capsys.readouterr()
    assert (message in printed.err, printed.out) == (True, "")
