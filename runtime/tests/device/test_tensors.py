"""Allocation, copies, views and resizing, which are the device's own kernels."""

import npu_ops
import pytest
import torch
from torch.testing import assert_close

VIEWS = {
    "slice": lambda x: x[1:, ::2],
    "transpose": lambda x: x.T,
    "expand": lambda x: x[:, :1].expand(4, 6),
    "reshape": lambda x: x.reshape(2, 12),
    "unfold": lambda x: x.unfold(1, 3, 2),
    "diagonal": lambda x: x.diagonal(),
    "as_strided": lambda x: x.as_strided((3, 3), (2, 5), 1),
    "dtype": lambda x: x.view(torch.int32),
    "conjugate": lambda x: torch.view_as_complex(x.view(4, 3, 2)).conj(),
    "negative": lambda x: torch.view_as_complex(x.view(4, 3, 2)).conj().imag,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_shares_memory_and_copies_out_without_a_fallback(view):
    host = torch.arange(24.0).view(4, 6)
    with npu_ops.trace() as trace:
        base = host.npu()
        viewed = view(base)
        copied = viewed.clone().cpu()
    assert trace.fallbacks == []
    assert viewed.untyped_storage().data_ptr() == base.untyped_storage().data_ptr()
    assert viewed.stride() == view(host).stride()
    assert_close(copied, view(host))


def test_a_transfer_is_a_copy():
    host = torch.zeros(3)
    device = host.npu()
    back = device.cpu()
    device += 1
    assert (host.tolist(), device.tolist(), back.tolist()) == ([0] * 3, [1] * 3, [0] * 3)


def test_copy_converts_broadcasts_and_leaves_the_gaps_alone():
    target = torch.zeros(2, 4, dtype=torch.float16, device="npu")
    target[:, ::2].copy_(torch.tensor([1, 2]))
    assert target.tolist() == [[1, 0, 2, 0]] * 2


def test_copy_refuses_partial_overlap():
    x = torch.arange(4.0, device="npu")
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x[1:].copy_(x[:-1])
    assert x.tolist() == [0, 1, 2, 3]


def test_memory_format_survives_a_transfer():
    x = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert x.npu().stride() == x.stride()


def test_resize_keeps_the_contents_and_the_views():
    x = torch.arange(4.0).npu()
    view = x[2:]
    x.resize_(100_000)
    x[3] = 7
    assert x[:4].tolist() == [0, 1, 2, 7]
    assert view.tolist() == [2, 7]


def test_storage_can_be_released_and_regrown():
    storage = torch.ones(4, device="npu").untyped_storage()
    assert storage.resize_(0).nbytes() == 0
    assert storage.resize_(64).nbytes() == 64
    assert storage.device == torch.device("npu:0")


def test_set_shares_and_drops_storage():
    source = torch.arange(6.0).npu()
    x = torch.empty(0, device="npu").set_(source)
    assert x.is_set_to(source)
    assert x.set_(source.untyped_storage(), 1, (2,), (3,)).tolist() == [1, 4]
    assert x.set_().shape == (0,)
    assert x.untyped_storage().device == source.device


def test_a_lazy_clone_is_independent():
    x = torch.zeros(2, device="npu")
    assert torch._lazy_clone(x).add_(1).tolist() == [1, 1]
    assert x.tolist() == [0, 0]


def test_item_and_printing():
    x = torch.tensor([1.5, 2.0], device="npu")
    with npu_ops.trace() as trace:
        assert x[0].item() == 1.5
    assert trace.fallbacks == []
    assert repr(x) == "tensor([1.5000, 2.0000], device='npu:0')"


def test_numpy_is_refused_as_on_a_card():
    with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
        torch.ones(1, device="npu").numpy()
