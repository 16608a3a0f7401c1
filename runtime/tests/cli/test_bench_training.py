import json


def test_whole_steps_are_measured_against_the_cpu(run_python, tmp_path):
    # One model and two rounds: this tests the rows, and not the speed.
    program = """
        from _npu_ops_cli import main
        from _npu_ops_cli.bench import training, timing
        training._MODELS = {"mlp": training._MODELS["mlp"]}
        timing._ROUNDS = timing._SLOW_ROUNDS = 2
        raise SystemExit(main(["bench", "--only", "steps", "--json", "rows.json"]))
    """
    done = run_python(program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert [(row["op"], row["baseline"]) for row in rows] == [("mlp", "cpu"), ("fallback", "cpu")]
