"""Modules, data loading, mixed precision and optimizers."""

import copy

import npu_ops
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset


def test_a_module_moves_with_its_buffers_and_gradients():
    model = nn.BatchNorm1d(2)
    model(torch.rand(3, 2)).sum().backward()
    assert model.npu() is model
    assert all(t.is_npu for t in (model.weight, model.weight.grad, model.running_mean))
    assert model.cpu().weight.is_cpu


def test_a_move_keeps_tied_weights_and_the_optimizers_parameters():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.ones_(model[0].weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    for device, weight_after in ("npu", 0.5), ("cpu", 0.25):
        model.to(device)
        optimizer.zero_grad()
        model(torch.ones(1, device=device)).backward()
        optimizer.step()
        assert model[0].weight is model[1].weight
        assert model[0].weight.item() == weight_after


def test_a_module_built_on_meta_materialises_on_the_device():
    model = nn.Linear(2, 2, device="meta").to_empty(device="npu")
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.ones(2)})
    assert model(torch.ones(2, device="npu")).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_feed_pinned_batches_after_the_device_was_used():
    weight = torch.ones(1, device="npu", requires_grad=True)
    data = TensorDataset(torch.arange(12.0))
    loader = DataLoader(data, batch_size=4, num_workers=2, pin_memory=True, timeout=60)
    for _ in range(2):
        for (batch,) in loader:
            assert batch.is_pinned()
            (weight * batch.npu(non_blocking=True)).sum().backward()
    assert weight.grad.item() == 2 * sum(range(12))


def test_workers_may_return_npu_tensors():
    data = TensorDataset(torch.arange(6.0, device="npu"))
    batches = [batch for (batch,) in DataLoader(data, batch_size=3, num_workers=1, timeout=60)]
    assert all(batch.is_npu for batch in batches)
    assert [batch.tolist() for batch in batches] == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_chooses_dtypes_as_a_card_does(dtype):
    x = torch.rand(4, 4, device="npu")
    with torch.autocast("npu", dtype=dtype):
        low = x @ x
        assert low.dtype == torch.sqrt(low).dtype == dtype
        assert low.softmax(0).dtype == low.exp().dtype == torch.float32
        assert torch.dot(low[0], x[0]).dtype == torch.float32
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(x, x)
    assert_close(low, x.to(dtype) @ x.to(dtype))


@pytest.mark.parametrize(
    ("make_scaler", "scale_after"),
    [
        (lambda: torch.amp.GradScaler("npu", init_scale=1024), 512),
        (lambda: torch.npu.amp.GradScaler(init_scale=1024), 512),
        (lambda: torch.npu.amp.GradScaler(init_scale=1024, dynamic=False), 1024),
    ],
)
def test_the_scaler_steps_and_skips_an_overflow(make_scaler, scale_after):
    weight = torch.ones(1, 1, device="npu", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), make_scaler()
    for value in (2.0, 1000.0):  # scaled, the second gradient is beyond float16
        optimizer.zero_grad()
        with torch.npu.amp.autocast():
            loss = functional.linear(torch.full((1, 1), value, device="npu"), weight).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == 0.5
    assert scaler.get_scale() == scale_after


@pytest.mark.parametrize("kind", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_adam_matches_the_cpu(kind):
    def train(model, x):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, **kind)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return list(model.parameters())

    torch.manual_seed(0)
    model, x = nn.Linear(3, 2), torch.rand(5, 3)
    with npu_ops.trace(strict=True) as trace:
        trained = train(copy.deepcopy(model).npu(), x.npu())
    assert_close(trained, train(model, x), check_device=False)
    square_roots = [launch.kernel for launch in trace.launches].count("sqrt")
    assert square_roots == (0 if "fused" in kind else 6)


def test_the_profiler_sees_device_memory():
    with torch.profiler.profile(profile_memory=True) as profile:
        kept = torch.empty(1000, device="npu")
    (event,) = (event for event in profile.events() if event.name == "aten::empty")
    assert event.device_memory_usage == kept.nbytes
