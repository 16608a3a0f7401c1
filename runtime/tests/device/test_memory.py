"""The caching allocator and its statistics."""

import gc
import pickle
import random
import resource
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

MIB = 2**20


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="npu")


def cached():
    return torch.npu.memory_reserved() - torch.npu.memory_allocated()


@pytest.fixture(autouse=True)
def _start_clean():
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()


def test_blocks_are_aligned_and_never_overlap():
    sizes = [(1 << power) + step for power in range(1, 23) for step in (-1, 0, 1)]
    for _ in ("fresh", "reused"):
        blocks = [allocate(size).fill_(index) for index, size in enumerate(sizes)]
        for index, block in enumerate(blocks):
            assert block.data_ptr() % (2 * MIB if len(block) >= 2 * MIB else 64) == 0
            assert block.min() == block.max() == index
        del blocks, block
        sizes.reverse()


def test_statistics_are_exact():
    start = torch.npu.memory_allocated()
    first, second = allocate(1001), allocate(3 * MIB)
    assert torch.npu.memory_allocated() == start + 1001 + 3 * MIB
    del second
    assert torch.npu.memory_allocated() == start + 1001
    assert torch.npu.max_memory_allocated() == start + 1001 + 3 * MIB
    torch.npu.reset_peak_memory_stats()
    assert torch.npu.max_memory_allocated() == start + len(first)
    assert f"{start + 1001:,} B now" in torch.npu.memory_summary()


def test_results_of_cpu_code_are_counted():
    x = torch.ones(1000, device="npu")
    start = torch.npu.memory_allocated()
    adopted = x.nonzero()
    grown = torch.neg(x, out=torch.empty(0, device="npu"))
    assert torch.npu.memory_allocated() == start + adopted.nbytes + grown.nbytes
    del adopted, grown
    assert torch.npu.memory_allocated() == start


def test_a_freed_block_is_reused_without_page_faults():
    size = 256 * MIB  # 128 faults even in huge pages
    address = allocate(size).fill_(1).data_ptr()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert allocate(size).fill_(2).data_ptr() == address
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 64


def test_empty_cache_returns_what_is_not_in_use():
    start = torch.npu.memory_reserved()
    kept = allocate(4 * MIB).fill_(7)
    allocate(8 * MIB)
    assert torch.npu.memory_reserved() == start + 12 * MIB
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved() == start + 4 * MIB
    assert kept[-1].item() == 7


def test_live_and_cached_memory_stay_near_the_peak_of_live_memory():
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    start = torch.npu.memory_reserved()
    for size in (1, 8, 32, 128):  # no size can use the blocks of an earlier one
        held = [allocate(size * MIB) for _ in range(256 // size)]
        del held
    assert 256 * MIB <= torch.npu.max_memory_reserved() - start <= (256 + 64) * MIB
    assert cached() >= 256 * MIB


def test_the_cache_makes_room_for_results_that_the_cpus_code_allocates():
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    start, piece = torch.npu.memory_reserved(), allocate(8 * MIB).zero_()
    allocate(256 * MIB)
    held = [piece.flip(0) for _ in range(16)]
    assert torch.npu.max_memory_reserved() - start <= (8 + 256 + 64) * MIB
    assert len(held) * 8 * MIB < torch.npu.memory_allocated()


def test_random_sizes_leave_nothing_behind():
    start = torch.npu.memory_allocated(), torch.npu.memory_reserved()
    choose = random.Random(0)
    live = {}
    for _ in range(10_000):
        slot = choose.randrange(16)
        if slot in live:
            assert live[slot][0].item() == live[slot][-1].item() == slot
        live[slot] = allocate(int(2 ** choose.uniform(0, 23)))
        live[slot][0] = live[slot][-1] = slot
    live.clear()
    torch.npu.empty_cache()
    assert (torch.npu.memory_allocated(), torch.npu.memory_reserved()) == start


@pytest.mark.parametrize("size", [2**50, 2**63 - 1])
def test_an_impossible_size_is_out_of_memory(size):
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
        allocate(size)


def test_a_shape_that_overflows_is_refused():
    with pytest.raises(RuntimeError, match="overflow"):
        torch.empty(2**40, 2**40, device="npu")


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x.resize_(2**50),
        lambda x: x.set_(x.untyped_storage(), 0, (2**50,)),
        lambda x: torch.arange(2**50, out=x),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(resized|number of elements)")
def test_a_refused_resize_changes_nothing(grow):
    x = torch.arange(3.0, device="npu")
    with pytest.raises(torch.OutOfMemoryError):
        grow(x)
    assert x.shape == (3,)
    assert x.tolist() == [0, 1, 2]


def test_pinned_memory_is_recognised():
    x = torch.arange(4.0)
    pinned = x.pin_memory()
    assert pinned.is_pinned()
    assert pinned[2:].is_pinned()
    assert not x.is_pinned()
    if hasattr(torch.accelerator, "empty_host_cache"):
        torch.accelerator.empty_host_cache()
    assert pinned.npu(non_blocking=True).to("cpu", non_blocking=True).tolist() == x.tolist()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_updates_a_shared_tensor(method):
    x = torch.arange(4.0, device="npu")
    view = x[1:]
    assert x.share_memory_().is_shared()
    worker = torch.multiprocessing.get_context(method).Process(
        target=torch.Tensor.add_, args=[view, 1]
    )
    worker.start()
    worker.join()
    assert x.tolist() == [0, 2, 3, 4]


def test_a_tensor_that_is_sent_shares_its_memory_as_on_the_cpu():
    x = torch.zeros(3, device="npu")
    before = torch.npu.memory_allocated()
    received, empty = pickle.loads(ForkingPickler.dumps([x, x.new_empty(0)]))
    received += 1
    assert (x.tolist(), received.device, empty.shape) == ([1, 1, 1], x.device, (0,))
    del received
    assert torch.npu.memory_allocated() == before
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100)
