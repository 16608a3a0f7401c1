"""Packages that `new_op` makes from functions. `nox -s test-generated` builds and tests more."""

import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import npu_ops
import pytest
import torch
from npu_ops_testing import _example_calls as calls
from npu_ops_testing._deriving import guesses
from npu_ops_testing._deriving.excerpt import excerpt
from npu_ops_testing.new_op import write_op

HERE = Path(__file__).parent
NORM = "x=grad(float32[8, 2048, 512]), weight=float32[512], eps=1e-6"


@pytest.fixture(autouse=True)
def formulas(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return importlib.import_module("formulas")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of RMSNorm's package for one example. Its wheel is in `installed` beside it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE)
        parent = tmp_path_factory.mktemp("built")
        folder = write_op("formulas:rms_norm", parent, examples=[NORM], guess=False)
        options = ["--no-build-isolation", "--no-deps", "--target", parent / "installed"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, folder], check=True)
        patch.syspath_prepend(parent / "installed")
        yield folder


@pytest.fixture
def rms_norm(built, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")
    return importlib.import_module("npu_ops_rmsnorm").rms_norm


@pytest.fixture
def from_script(tmp_path, monkeypatch):
    """Writes a module, and makes a package of its function. Gives the package's reference."""
    (out := tmp_path / "out").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def make(source, module="mine", name="f", **options):
        (tmp_path / f"{module}.py").write_text(f"import argparse, sys, torch\n{source}\n")
        importlib.invalidate_caches()
        try:
            options = {"examples": ["x=float32[4]"], "guess": False} | options
            folder = write_op(f"{module}:{name}", out, **options)
        except ValueError:
            assert list(out.iterdir()) == []
            raise
        finally:
            sys.modules.pop(module, None)
        return runpy.run_path(str(next(folder.glob("src/*/_reference.py"))))[name]

    return make


def test_a_package_passes_its_own_tests_on_the_checker_without_its_module(built):
    installed = str(built.parent / "installed")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests"],
        cwd=built,
        env={**os.environ, "NPU_OPS_BACKEND": "checked", "PYTHONPATH": installed},
        capture_output=True,
        text=True,
    )
    assert "5 passed" in done.stdout, done.stdout[-4000:] + done.stderr[-4000:]


def test_its_function_has_the_same_arguments_and_serves_other_sizes(rms_norm, formulas):
    assert inspect.signature(rms_norm) == inspect.signature(formulas.rms_norm)
    x, weight = torch.randn(5, 7, 300, requires_grad=True), torch.randn(300)
    ours, grad = x.detach().npu().requires_grad_(), torch.randn(x.shape)
    on_npu = weight.npu(), grad.npu()
    with npu_ops.trace(strict=True) as trace:
        result = rms_norm(ours, eps=1e-5, weight=on_npu[0])
        result.backward(on_npu[1])
    assert [each.kernel for each in trace.launches] == ["rms_norm", "rms_norm_backward"]
    (expected := formulas.rms_norm(x, weight, 1e-5)).backward(grad)
    torch.testing.assert_close((result.cpu(), ours.grad.cpu()), (expected, x.grad))


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("x=float16[5, 7, 300], weight=float16[300]", "the dtypes of x: float16, weight: float16"),
        ("x=float32[5, 7, 300], weight=grad(float32[300])", "the gradients of just weight"),
        ("x=float32[5, 7, 1], weight=float32[1]", "the shapes of x: [5, 7, 1], weight: [1]"),
    ],
)
def test_another_call_runs_the_reference_and_the_trace_says_why(
    rms_norm, formulas, written, reason
):
    tensors = [each.npu() for each in calls.filled(calls.parse(written), "normal")]
    with npu_ops.trace() as trace, pytest.warns(RuntimeWarning, match=re.escape(reason)):
        results = [rms_norm(*tensors, 1e-6) for _ in range(2)]
    assert [f"was not built for {reason}" in each for each in trace.reasons] == [True, True]
    assert torch.equal(results[1], formulas.rms_norm(*tensors, 1e-6))


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("rms_norm", "x=float[4, 6, 288], weight=float[288], eps=1e-06"),
        ("cross_entropy", "logits=float[6, 288], labels=int64[6]"),
        ("masked_loss", "prediction=float[6, 288], target=float[6, 288], mask=int64[6, 288]"),
        ("grpo", "logp=float[6, 288], old=float[6, 288], ref=float[6, 288], adv=float[6, 1]"),
        (
            "rotary",
            "q=float[4, 5, 6, 288], k=float[4, 2, 6, 288], cos=float[4, 6, 288], "
            "sin=float[4, 6, 288]",
        ),
    ],
)
def test_the_usual_call_is_among_the_guesses(formulas, name, written):
    found = guesses.layouts(getattr(formulas, name), lambda call: None)
    assert calls.parse(written) in [each.call() for each in found]


def test_the_inputs_include_real_log_probabilities(formulas):
    call = calls.parse(", ".join(f"{x}=float32[999]" for x in ("logp", "old", "ref", "adv")))
    logp, old, _, adv = dict(calls.finite_inputs(formulas.grpo, call))["log-probabilities"]
    assert logp.min() < -20 < -0.001 < logp.max() < 0
    ratio = (logp - old).exp()
    assert 0.2 < ((ratio - 1).abs() < 0.2).float().mean() < 0.8
    assert adv.min() < 0 < adv.max()


def test_a_copy_has_what_the_function_needs_and_no_more():
    source = (HERE / "formulas.py").read_text()
    copied = excerpt(source, "", "bias_gelu")
    assert copied.imports == ["import math", "import torch"]
    assert re.findall(r"^(?:def )?(\w+)", copied.body, re.M) == ["ROOT", "normal_cdf", "bias_gelu"]
    assert "# The tanh form." in copied.body
    assert excerpt(source, "", "gated")[:3] == (
        ["import torch.nn.functional as F"],
        "gated = lambda gate, value: F.silu(gate) * value",
        [],
    )
    assert 'SLOPES["low"] = 0.125' in excerpt(source, "", "leaky").body


def test_a_function_that_cannot_be_copied_is_imported_and_the_readme_says_so(tmp_path):
    folder = write_op("formulas:limited", tmp_path, examples=["x=float32[4]"], guess=False)
    assert "At run time the package imports `formulas`" in (folder / "README.md").read_text()
    reference = runpy.run_path(str(folder / "src/npu_ops_limited/_reference.py"))["limited"]
    assert reference(torch.tensor([99.0])).tolist() == [100]


TRIPLE = "BY = 3.0\ndef f(x): return x * BY"
SET_LATER = "BY = 1.0\ndef start():\n  global BY\n  BY = 3.0\ndef f(x): return x * BY\nstart()"
PARSING = "args = argparse.ArgumentParser().parse_args()"


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("my-train", TRIPLE),
        ("01_train", SET_LATER),
        ("mine", f"{TRIPLE}\nsys.exit(0)"),
        ("mine", f"{PARSING}\n{TRIPLE}\nopen(__file__ + '.trained', 'w')"),
        ("mine", f"path = sys.argv[1]\n{TRIPLE}"),
    ],
)
def test_a_script_gets_a_package(from_script, tmp_path, module, source):
    assert from_script(source, module)(torch.ones(1)).item() == 3
    assert not list(tmp_path.glob("*.trained"))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (f"{PARSING}\ndef f(x): return x * args.by", "parses the command line. Pass what"),
        (f"sys.exit()\n{SET_LATER}", "exits, so the value of `BY` is not known"),
        ("def f(x: return", "raises SyntaxError"),
        ("f = 3", "has no function `f`"),
        ("def f(x): return x.cumsum(0) * 2", "cumsum is not fused"),
        ("def f(x): return x + torch.rand_like(x)", "rand_like is not fused"),
        ("def f(x): return x", "nothing that needs a kernel"),
        ("def f(x): return (-x.abs() - 1).log()", "not finite for any input"),
        ("def f(y): return y * 2", "no argument `x`"),
    ],
)
def test_a_function_that_cannot_be_shipped_writes_nothing(from_script, source, reason):
    with pytest.raises(ValueError, match=f"mine:f cannot become a package: .*{reason}"):
        from_script(source)


def test_an_imported_op_changes_the_kernels_only_where_it_is_needed(tmp_path, command):
    (tmp_path / "mine.py").write_text("def f(x): return x.xlogy(x + 1).hypot(x)")
    script = """
import sys, npu_ops_hypot
from pathlib import Path
from npu_ops_testing.new_op import write_op
for name in "without", "with":
    write_op("mine:f", Path(), package=name, examples=["x=grad(float32[4])"], guess=False)
    import npu_ops_xlogy
"""
    (tmp_path / "twice.py").write_text(script)
    assert (done := command("twice")).returncode == 0, done.stderr
    without, with_it = (
        {path.name for path in tmp_path.glob(f"ops-{x}/csrc/*")} for x in ("without", "with")
    )
    assert len(without) == 3
    assert without == with_it
    assert '"npu-ops-hypot"]' in (tmp_path / "ops-with/pyproject.toml").read_text()
    assert (
        "import npu_ops_hypot" in (tmp_path / "ops-with/src/npu_ops_with/__init__.py").read_text()
    )


def test_a_function_that_no_guess_fits_asks_for_an_example(from_script):
    with pytest.raises(ValueError, match=r"fails on every call that was tried.*--example"):
        from_script("def f(x): return x.view(7, 11) * 2", examples=[], guess=True)


@pytest.mark.parametrize(
    "written",
    ["float[4]", "x=float[0]", "x=grad(int64[4])", "x=exit()", "x=nn[4]", "x=float[4]) + (1", "x="],
)
def test_a_bad_example_writes_nothing(from_script, written):
    with pytest.raises(ValueError, match="cannot be read"):
        from_script(TRIPLE, examples=[written])


@pytest.mark.parametrize("name", ["runtime", "testing", "hypot", "ones_like", "True_Divide"])
def test_the_name_of_one_of_our_packages_is_refused(from_script, name):
    with pytest.raises(ValueError, match=r"one of npu-ops' own packages.*--name"):
        from_script(f"def {name}(x): return x * 2", name=name)


def test_each_op_of_the_repository_has_its_name_kept(tmp_path):
    for folder in HERE.parents[1].glob("ops-*"):
        with pytest.raises(ValueError, match="own packages"):
            write_op("rsqrt", tmp_path, package=folder.name.removeprefix("ops-"))


def test_a_package_can_be_given_a_name(from_script, tmp_path):
    source = "def hypot(x): return x * 2"
    with pytest.raises(ValueError, match="cannot name a package"):
        from_script(source, name="hypot", package="../up")
    from_script(source, name="hypot", package="myhypot")
    assert 'name = "npu-ops-myhypot"' in (tmp_path / "out/ops-myhypot/pyproject.toml").read_text()
    assert (tmp_path / "out/ops-myhypot/src/npu_ops_myhypot/__init__.py").is_file()


@pytest.mark.parametrize("name", ["nowhere:f", "formulas:missing", "formulas:ROOT", "formulas:a.b"])
def test_a_name_that_is_no_function_writes_nothing(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} cannot become a package"):
        write_op(name, tmp_path)
    assert list(tmp_path.iterdir()) == []
