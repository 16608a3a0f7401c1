"""Several devices. A process settles their number once, so the checks run in one of their own."""

import copy
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import traceback

import npu_ops
import pytest
import torch

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def on(index):
    return torch.device("npu", index)


@check
def results_stay_with_their_operands():
    import npu_ops_hypot  # noqa: F401
    import npu_ops_oneslike  # noqa: F401

    assert torch.npu.device_count() == torch.accelerator.device_count() == 3
    for size in (4, 100_000):
        x = torch.rand(size, device="npu:2", requires_grad=True)
        with npu_ops.trace(strict=True) as trace:
            far = torch.hypot(x, x)
            far.sum().backward()
        assert {"hypot", "hypot_backward"} <= {launch.kernel for launch in trace.launches}
        grown = torch.neg(x.detach(), out=torch.empty(0, device="npu:2"))
        made = [far, x.grad, x + 1, x.nonzero(), torch.ones_like(x), x.sort()[1], grown]
        made += [x.detach().clone().resize_(2 * size), x.new_empty(1).set_()]
        made += [copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
        assert {each.device for each in made} == {on(2)}
        assert {each.untyped_storage().device for each in made} == {on(2)}
    assert torch.tril_indices(2, 2, device="npu:1").device == on(1)
    assert torch.npu.current_device() == 0


@check
def mixing_raises():
    import npu_ops_hypot  # noqa: F401

    for shape in [(), (2,), (100_000,)]:
        x, y = torch.ones(shape, device="npu:0"), torch.ones(shape, device="npu:1")
        for mix in (torch.add, torch.hypot, torch.Tensor.mul_, lambda *both: torch.stack(both)):
            with pytest.raises(RuntimeError, match=r"npu:[01] and npu:[01]"):
                mix(x, y)
        assert x.copy_(y * 2).sum().item() == 2 * x.numel()
    torch._foreach_add_([x, y], 1)
    assert (x[0].item(), y[0].item()) == (3, 2)


@check
def gradients_cross_devices():
    x = torch.ones(2, device="npu:1", requires_grad=True)
    ((x * 2).to("npu:2") * 3).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (on(1), [6, 6])


@check
def the_current_device_is_per_block_and_thread():
    with torch.npu.device(1):
        assert torch.ones(1).npu().device == torch.npu.FloatTensor(1).device == on(1)
        assert torch.accelerator.current_device_index() == 1
        seen = []
        thread = threading.Thread(target=lambda: seen.append(torch.npu.current_device()))
        thread.start()
        thread.join()
        assert seen == [0]
    side = torch.npu.Stream(2)
    with torch.npu.StreamContext(side):
        assert (torch.npu.current_device(), torch.npu.current_stream()) == (2, side)
        assert torch.npu.current_stream(0) == torch.npu.default_stream(0)
    assert torch.npu.current_device() == 0
    assert torch.npu.current_stream(2) == torch.npu.default_stream(2)
    with pytest.raises(RuntimeError, match="npu:3 does not exist"):
        torch.npu.set_device(3)


@check
def each_has_a_generator():
    torch.manual_seed(1)
    states = torch.npu.get_rng_state_all()
    first = torch.rand(4, device="npu:1")
    moved = [not torch.equal(torch.npu.get_rng_state(i), states[i]) for i in range(3)]
    assert moved == [False, True, False]
    assert torch.rand(4, device="npu:2").tolist() == first.tolist()
    torch.npu.manual_seed(5)
    assert [each.initial_seed() for each in torch.npu.default_generators] == [5, 1, 1]
    assert torch.Generator("npu:2").device == on(2)


@check
def each_has_its_memory_figures():
    def figures():
        return torch.tensor([torch.npu.memory_allocated(index) for index in range(3)])

    before = figures()
    x = torch.ones(100, device="npu:1")
    kept = [x, x.sin(), torch.empty(0, device="npu:2")]
    kept[2].untyped_storage().resize_(40)
    assert (figures() - before).tolist() == [0, 800, 40]
    torch.npu.set_per_process_memory_fraction(0.0, 1)
    with pytest.raises(torch.OutOfMemoryError, match="npu:1"):
        torch.empty(1, device="npu:1")
    torch.empty(1, device="npu:2")
    torch.npu.set_per_process_memory_fraction(1.0, 1)


@check
def a_compiled_function_follows_the_current_device():
    @torch.compile(backend="eager")
    def here():
        return torch.ones(1, device=torch.device("npu", torch.npu.current_device())) + 1

    for index in (1, 2):
        with torch.npu.device(index):
            assert here().device == on(index)


@check
def a_checkpoint_remembers_its_device():
    saved = io.BytesIO()
    torch.save(torch.ones(1, device="npu:2"), saved)
    assert torch.load(io.BytesIO(saved.getvalue())).device == on(2)
    assert torch.load(io.BytesIO(saved.getvalue()), {"npu:2": "npu:1"}).device == on(1)


@pytest.fixture(scope="module")
def outcomes():
    variables = {"NPU_OPS_DEVICES": "8", "ASCEND_RT_VISIBLE_DEVICES": "4,5,7"}
    done = subprocess.run(
        [sys.executable, __file__], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CHECKS)
def test_with_three_devices(outcomes, name):
    assert outcomes[name] == "passed", outcomes[name]


def outcome_of(function):
    try:
        function()
    except BaseException:
        return traceback.format_exc()
    return "passed"


if __name__ == "__main__":
    print(json.dumps({name: outcome_of(function) for name, function in CHECKS.items()}))
