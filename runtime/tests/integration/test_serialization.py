"""deepcopy, pickle, torch.save and torch.load."""

import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close


def save_and_load(value, **options):
    saved = io.BytesIO()
    torch.save(value, saved)
    return torch.load(io.BytesIO(saved.getvalue()), **options)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), save_and_load]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_a_duplicate_is_equal_and_independent(duplicate, dtype):
    original = torch.arange(12).view(3, 4).to("npu", dtype)[1:].T
    result = duplicate(original)
    assert_close(result, original, check_stride=True)
    result.zero_()
    assert original.all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, save_and_load])
def test_shared_storage_stays_shared(duplicate):
    base = torch.zeros(4, device="npu")
    whole, part = duplicate([base, base[2:]])
    part += 1
    assert whole.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("source", "map_location", "target"),
    [
        ("npu", "cpu", "cpu"),
        ("npu", {"npu:0": "cpu"}, "cpu"),
        ("cpu", "npu", "npu:0"),
        ("cpu", torch.device("npu:0"), "npu:0"),
        ("cpu", lambda storage, _: storage.npu(), "npu:0"),
    ],
)
def test_map_location_works_both_ways(source, map_location, target):
    state = torch.nn.BatchNorm1d(3).to(source).state_dict()
    loaded = save_and_load(state, map_location=map_location)
    assert {value.device for value in loaded.values()} == {torch.device(target)}
    assert_close(loaded, state, check_device=False)


def test_a_copied_module_trains_alone():
    model = torch.nn.Linear(2, 1).npu()
    twin = copy.deepcopy(model)
    twin(torch.ones(2, device="npu")).backward()
    assert twin.weight.grad.tolist() == [[1, 1]]
    assert model.weight.grad is None
