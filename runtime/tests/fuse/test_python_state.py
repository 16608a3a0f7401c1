"""Functions that read or change Python's state give eager's results and eager's side effects."""

import collections
import contextvars
import dataclasses
import functools
import itertools
import os
import random
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import npu_ops
import numpy as np
import pytest
import torch
from npu_ops import fuse
from torch import nn

CONTEXT = contextvars.ContextVar("scale", default=1.5)


@dataclasses.dataclass
class Pair:
    first: float
    second: float = 0.5


class Renaming:
    """It looks up attributes as a config of transformers does."""

    width = 2.5

    def __getattribute__(self, name):
        return super().__getattribute__("width" if name == "size" else name)


class Scale(nn.Module):
    def forward(self, x):
        return x * (1.5 if self.training else 0.5)


class World:
    shared = 1.5

    def __init__(self):
        self.number, self.steps, self.flag = 1.5, 0, True
        self.numbers, self.table, self.names = [1.5, 2.5], {"a": 1.5}, {"a"}
        self.config, self.renaming = SimpleNamespace(inner=Pair(1.5)), Renaming()
        self.info, self.array = torch.finfo(torch.float16), np.full(3, 1.5)
        self.random, self.numpy = random.Random(0), np.random.default_rng(0)
        self.counter, self.log = itertools.count(), []
        self.defaults = collections.defaultdict(float)
        self.layers = nn.Sequential(Scale(), Scale())
        self.tensors = [torch.full([4], 1.5, device="npu")]
        self.activation, self.kept = abs, None
        self.cached = functools.cache(lambda size: torch.full([size], self.number, device="npu"))
        self.optimizer = torch.optim.SGD([torch.ones(1)], lr=1.5)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def seen(self):
        return self.steps, self.log, dict(self.defaults), self.random.getstate(), self.numbers


def through_children(world, x):
    for layer in world.layers.children():
        x = layer(x)
    return x


def with_a_default(world, x):
    try:
        return x * world.table["b"]
    except KeyError:
        return x * 0.5


def counting(world, x):
    world.steps += 1
    return x * (world.steps + 0.5)


def keeping(world, x):
    world.kept = x * 1.5
    return world.kept


def seeding(world, x):
    torch.manual_seed(3)
    return x * torch.rand(()).item()


def inferring(world, x):
    with torch.inference_mode():
        return x * (1.5 if torch.is_inference_mode_enabled() else 0.5)


# Each takes the world and a tensor, and multiplies that by something.
FORMULAS = [
    lambda w, x: x * w.number,
    lambda w, x: x * w.shared,
    lambda w, x: x * (w.number if w.flag else 0.5),
    lambda w, x: x * (sum(each / 4 for each in w.numbers) + max(w.numbers)),
    lambda w, x: x * w.numbers[-1],
    lambda w, x: x * w.table.get("b", 2.5),
    lambda w, x: x * sum({key: value for key, value in w.table.items()}.values()),
    lambda w, x: x * (1.5 if "b" in w.names else 0.5),
    lambda w, x: x * Pair(w.config.inner.first).first,
    lambda w, x: x * getattr(w.config, "extra", 0.5),
    lambda w, x: x * w.renaming.size,
    lambda w, x: x * w.info.eps,
    lambda w, x: x * w.scheduler.get_last_lr()[0],
    lambda w, x: x * w.optimizer.param_groups[0]["lr"],
    lambda w, x: x * w.tensors[-1],
    lambda w, x: x * w.activation(-1.5),
    lambda w, x: x * CONTEXT.get(),
    lambda w, x: x * float(os.environ.get("SCALE_FOR_FUSE", "0.5")),
    lambda w, x: x * {"(4,)": 1.5}.get(f"{tuple(x.shape)}", 0.5),
    lambda w, x: w.layers(x),
    through_children,
    with_a_default,
]
OTHERS = [
    lambda w, x: x * w.random.random(),
    lambda w, x: x * w.random.uniform(1, 2),
    lambda w, x: x * w.numpy.random(),
    lambda w, x: x * (next(w.counter) + 0.5),
    lambda w, x: x * float(w.array.sum()),
    lambda w, x: x * w.cached(4),
    lambda w, x: x * (w.defaults[len(w.defaults)] + 0.5),
    lambda w, x: w.log.append(x.shape) or x,
    lambda w, x: w.numbers.reverse() or x,
    lambda w, x: setattr(w, "steps", w.steps + 2) or x,
    counting,
    keeping,
    seeding,
    inferring,
]


def toggle_hook(world, _):
    if hooks := world.layers[0]._forward_hooks:
        hooks.clear()
    else:
        world.layers[0].register_forward_hook(lambda _, __, out: setattr(world, "kept", out))


CHANGES = [
    lambda w, s: setattr(w, "number", s),
    lambda w, s: setattr(World, "shared", s),
    lambda w, s: setattr(w, "flag", not w.flag),
    lambda w, s: w.numbers.append(s),
    lambda w, s: w.table.pop("b", None) or w.table.update(b=s),
    lambda w, s: w.names.symmetric_difference_update("b"),
    lambda w, s: setattr(w.config, "inner", Pair(s)),
    lambda w, s: setattr(w.config, "extra", s),
    lambda w, s: setattr(w.renaming, "width", s),
    lambda w, s: setattr(w, "info", torch.finfo(torch.bfloat16 if s > 1 else torch.float32)),
    lambda w, s: (w.optimizer.step(), w.scheduler.step()),
    lambda w, s: w.tensors.append(torch.full([4], s, device="npu")),
    lambda w, s: setattr(w, "activation", lambda value: value * s),
    lambda w, s: CONTEXT.set(s),
    lambda w, s: os.environ.update(SCALE_FOR_FUSE=str(s)),
    lambda w, s: w.layers[1].train(not w.layers[1].training),
    lambda w, s: w.array.fill(s),
    lambda w, s: w.cached.cache_clear(),
    toggle_hook,
]


@pytest.fixture(autouse=True)
def _restored(monkeypatch, host_only):
    monkeypatch.setenv("SCALE_FOR_FUSE", "1.5")
    monkeypatch.setattr(World, "shared", 1.5)


def follow_eager(function, generator, changes):
    """Calls it fused in one world and plain in its twin. Gives the first trace and the warnings."""
    fused, worlds, traces = fuse(function), (World(), World()), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            x = torch.rand(generator.choice([(4,), (2, 4)]), device="npu")
            with npu_ops.trace() as trace:
                actual = fused(worlds[0], x)
            traces.append(trace)
            torch.testing.assert_close(actual, function(worlds[1], x))
            assert worlds[0].seen() == worlds[1].seen()
            torch.testing.assert_close(worlds[0].kept, worlds[1].kept)
            for change in generator.sample(CHANGES, changes):
                scale = generator.uniform(0.6, 1.9)
                for world in worlds:
                    change(world, scale)
    return traces[0], [str(each.message) for each in caught if "npu_ops" in str(each.message)]


@pytest.mark.parametrize("index", range(len(FORMULAS)))
def test_ordinary_code_is_a_formula_that_follows_each_change(index):
    trace, said = follow_eager(FORMULAS[index], random.Random(index), len(CHANGES))
    assert (len(trace.launches), trace.reasons) == (1, [])
    assert all("has hooks" in each for each in said)


@pytest.mark.parametrize("index", range(len(OTHERS)))
def test_anything_else_runs_as_written_with_one_warning_at_its_line(index):
    function = OTHERS[index]
    trace, (said,) = follow_eager(function, random.Random(index), len(CHANGES))
    assert trace.launches == []
    assert any(f"{__file__}:{line} " in said for _, _, line in function.__code__.co_lines())


@pytest.mark.parametrize("seed", range(12))
def test_random_mixtures(seed):
    generator = random.Random(seed)
    parts = generator.sample(FORMULAS[:14], 2) + generator.sample(OTHERS, seed % 3)
    generator.shuffle(parts)
    follow_eager(lambda w, x: functools.reduce(lambda y, f: f(w, y), parts, x), generator, 6)


def test_a_collective_is_not_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def total(x):
        y = (x + 1).cpu()
        torch.distributed.all_reduce(y)
        return y * 2, y

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with pytest.warns(RuntimeWarning, match="test_python_state.py"):
            # `reduced` outlives the group. torch 2.7 deadlocks if gloo's thread frees a tensor
            # while the group is being destroyed.
            doubled, reduced = fuse(total)(torch.ones(1).npu())
        assert (doubled.item(), reduced.item()) == (4, 2)
    finally:
        torch.distributed.destroy_process_group()


def test_a_counter_is_traced_once():
    fused, world = fuse(counting), World()
    with pytest.warns(RuntimeWarning, match="assigns the attribute `steps`"):
        results = [fused(world, torch.ones(1).npu()).item() for _ in range(40)]
    assert results == [step + 1.5 for step in range(40)]
    assert sum(map(len, fused._refusals.values())) == 1


@pytest.mark.parametrize("python", ["python3.10", "python3.11", "python3.12", "python3.13"])
def test_the_interpreter_on_each_pythons_bytecode(python):
    """The interpreter needs no torch, so any other Python that is installed can check it."""
    is_this = python == "python{}.{}".format(*sys.version_info)
    program = sys.executable if is_this else shutil.which(python)
    if not program or subprocess.run([program, "-V"], capture_output=True, check=False).returncode:
        pytest.skip(f"there is no {python}")
    cases = Path(__file__).with_name("bytecode_cases.py")
    subprocess.run([program, "-I", cases, Path(npu_ops.__file__).parent], check=True)
