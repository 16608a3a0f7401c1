"""torch.distributed between two real processes on loopback.

Both ranks run this file as a script and go through every check; the tests read their outcomes.
"""

import copy
import json
import os
import subprocess
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import npu_ops
import pytest
import torch
import torch.distributed as dist
from npu_ops.authoring import define_custom_op
from torch import nn
from torch.distributed import _functional_collectives as functional_collectives
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

TIMEOUT = timedelta(seconds=60)
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def npu(*values):
    return torch.tensor(values, dtype=torch.float32, device="npu")


@check
def reductions(rank):
    x = npu(rank + 1, 10)
    dist.all_reduce(x)
    assert x.tolist() == [3, 20]
    x = npu(rank + 1)
    dist.reduce(x, dst=0, op=dist.ReduceOp.MAX)
    assert x.item() == 2
    part = npu(0)
    dist.reduce_scatter_single(part, npu(1, 2) * (rank + 1))
    assert part.item() == [3, 6][rank]


@check
def exchanges(rank):
    x = npu(rank + 5)
    dist.broadcast(x, src=1)
    assert x.item() == 6
    parts, whole = [npu(9), npu(9)], npu(9, 9)
    dist.all_gather(parts, npu(rank))
    dist.all_gather_single(whole, npu(rank))
    assert torch.cat(parts).tolist() == whole.tolist() == [0, 1]
    dist.scatter(x, [npu(7), npu(8)] if rank == 0 else None, src=0)
    dist.gather(x, parts if rank == 1 else None, dst=1)
    assert torch.cat(parts).tolist() == [[0, 1], [7, 8]][rank]
    dist.all_to_all_single(whole, npu(0, 1) + 10 * rank)
    assert whole.tolist() == [rank, 10 + rank]
    dist.barrier(device_ids=[0])


@check
def point_to_point(rank):
    x = npu(rank + 1)
    if rank == 0:
        dist.send(x, dst=1)
    else:
        assert dist.recv(x) == 0
    assert x.item() == 1


@check
def asynchronous_results_are_npu_tensors(rank):
    # Nothing but the work refers to the operand, and its block would be the next one handed out.
    work = dist.all_reduce(torch.ones(2**20, device="npu"), async_op=True)
    other = torch.zeros(2**20, device="npu")
    from_future = work.get_future().wait()
    work.wait()  # gloo completes the future a moment before the work
    for (result,) in from_future, work.result():
        assert result.is_npu
        assert result.unique().tolist() == [2]
    assert not other.any()
    total = functional_collectives.all_reduce(npu(rank + 1), "sum", dist.group.WORLD)
    assert total.sqrt().square().item() == pytest.approx(3)


@check
def strided_tensors_get_what_contiguous_ones_do(rank):
    def on(root, tensors):
        return tensors if rank == root else None

    calls = [
        lambda new: dist.all_reduce(new(2)),
        lambda new: dist.all_reduce(new(2), async_op=True).get_future().wait(),
        lambda new: dist.group.WORLD.allreduce_coalesced([new(2), new(4)]).wait(),
        lambda new: dist.reduce(new(2), dst=0, op=dist.ReduceOp.MAX),
        lambda new: dist.broadcast(new(2), src=1),
        lambda new: dist.all_gather([new(2), new(2)], new(2)),
        lambda new: dist.all_gather_single(new(4), new(2)),
        lambda new: dist.gather(new(2), on(0, [new(2), new(2)]), dst=0),
        lambda new: dist.scatter(new(2), on(1, [new(2), new(2)]), src=1),
        lambda new: dist.reduce_scatter(new(2), [new(2), new(2)]),
        lambda new: dist.reduce_scatter_single(new(2), new(4)),
        lambda new: dist.all_to_all_single(new(2), new(2)),
        lambda new: [
            w.wait() for w in (dist.irecv(new(2), 1 - rank), dist.isend(new(2), 1 - rank))
        ],
    ]

    def results(call, lay_out):
        made = []

        def new(rows):
            values = torch.arange(rows * 3.0).view(rows, 3) + 100 * len(made) + 1000 * rank
            made.append(lay_out(values.npu()))
            return made[-1]

        call(new)
        return made

    def with_gaps(x):
        return torch.stack([x, torch.full_like(x, -1)], -1)[..., 0]

    for call in calls:
        expected = results(call, torch.clone)
        assert_close(results(call, lambda x: x.T.contiguous().T if rank else x), expected)
        assert_close(gapped := results(call, with_gaps), expected)
        assert all(each._base[..., 1].eq(-1).all() for each in gapped)
    dist.all_reduce(expanded := npu(rank + 1).expand(3))
    assert expanded.tolist() == [3, 3, 3]


@check
def int16_and_premultiplied_sums_work_as_with_hccl(rank):
    dist.all_reduce(x := npu(rank + 1, -300).short())
    assert (x.dtype, x.tolist()) == (torch.int16, [3, -600])
    dist.all_reduce(x := npu(rank + 1), dist._make_nccl_premul_sum(rank + 0.5))
    assert x.item() == 0.5 + 3
    dist.reduce_scatter_single(x, whole := npu(1, 2), dist._make_nccl_premul_sum(0.25))
    assert (x.item(), whole.tolist()) == ([0.5, 1][rank], [1, 2])
    with pytest.raises(TypeError, match="PREMUL_SUM needs a floating-point"):
        dist.all_reduce(x.int(), dist._make_nccl_premul_sum(2.0))


@check
def hccl_is_served_by_gloo(rank):
    x = npu(rank + 1)
    dist.all_reduce(x, group=dist.new_group(backend="hccl", timeout=TIMEOUT))
    assert x.item() == 3


def compare_with_one_process(rank, parallelise, **tolerances):
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(3, 2))
    whole[1].weight.data.uniform_(1, 2)
    x = torch.randn(8, 2, 3)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).npu()
    parallelise(model)(x.chunk(2)[rank].npu()).square().mean().backward()
    whole(x).square().mean().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    gradients = [g.full_tensor() if hasattr(g, "full_tensor") else g for g in gradients]
    expected = [parameter.grad for parameter in whole.parameters()]
    assert_close(gradients, expected, check_device=False, **tolerances)
    assert_close(list(model.buffers()), list(whole.buffers()), check_device=False)


@check
def data_parallel(rank):
    wrappers = []  # DDP's hooks last as long as the wrapper

    def wrap(model, hook=None, **options):
        wrappers.append(DistributedDataParallel(model, **options))
        if hook:
            wrappers[-1].register_comm_hook(None, hook)
        return wrappers[-1]

    compare_with_one_process(rank, wrap)
    compare_with_one_process(
        rank,
        lambda model: wrap(
            model, device_ids=[0], find_unused_parameters=True, gradient_as_bucket_view=True
        ),
    )
    compare_with_one_process(
        rank, lambda model: wrap(model, default_hooks.fp16_compress_hook), rtol=0, atol=1e-3
    )


@check
def compiled_data_parallel(rank):
    torch.manual_seed(0)
    model = nn.Linear(2, 1, bias=False).npu()
    compiled = torch.compile(DistributedDataParallel(model))
    compiled(npu(rank, 4)).sum().backward()
    assert model.weight.grad.tolist() == [[0.5, 4]]


@check
def fully_sharded(rank):
    mesh = init_device_mesh("npu", (2,))
    compare_with_one_process(rank, lambda model: fully_shard(model, mesh=mesh))


def formula(x, y):
    return torch.xlogy(x, torch.hypot(x, y).sqrt()) / (y + torch.ones_like(y))


def compare_dtensors(shapes, placements):
    """Return how many collectives the forward pass needed."""
    mesh = init_device_mesh("npu", (2,))
    torch.manual_seed(0)
    host = [(torch.rand(shape) + 0.5).requires_grad_() for shape in shapes]
    spread = [
        distribute_tensor(value.detach().npu(), mesh, [placement]).requires_grad_()
        for value, placement in zip(host, placements, strict=True)
    ]
    with npu_ops.trace(strict=True) as trace, CommDebugMode() as communication:
        result = formula(*spread)
    kernels = {launch.kernel for launch in trace.launches}
    assert kernels >= {"hypot", "sqrt", "ones_like", "true_divide", "xlogy"}
    result.sum().backward()
    formula(*host).sum().backward()
    assert_close(result.full_tensor().cpu(), formula(*host))
    assert_close([v.grad.full_tensor().cpu() for v in spread], [v.grad for v in host])
    return communication.get_total_counts()


@check
def matching_dtensors_need_no_communication(rank):
    assert compare_dtensors([(5, 4), (5, 4)], [Shard(0), Shard(0)]) == 0
    assert compare_dtensors([(5, 4), (5, 4)], [Replicate(), Replicate()]) == 0
    assert compare_dtensors([(5, 4), (4,)], [Shard(0), Replicate()]) == 0
    assert compare_dtensors([(5, 4), (4,)], [Shard(1), Shard(0)]) == 0


@check
def mismatched_dtensors_are_redistributed(rank):
    assert compare_dtensors([(6, 4), (6, 4)], [Shard(0), Shard(1)]) > 0


@check
def a_custom_op_runs_on_the_shards(rank):
    define_custom_op(
        "npu_ops_xlogy", schema="mine::h(Tensor x, Tensor y) -> Tensor", reference=torch.xlogy
    )
    mesh = init_device_mesh("npu", (2,))
    for shape, placements, expected in [
        ((5, 4), [Shard(0), Shard(0)], Shard(0)),
        ((4,), [Shard(0), Replicate()], Shard(0)),
        ((4,), [Replicate(), Shard(0)], Shard(1)),
        ((5, 1), [Shard(1), Shard(0)], Shard(1)),
        ((5, 4), [Replicate(), Replicate()], Replicate()),
    ]:
        torch.manual_seed(0)
        host = [torch.rand(each).requires_grad_() for each in ((5, 4), shape)]
        spread = [
            distribute_tensor(value.detach().npu(), mesh, [placement]).requires_grad_()
            for value, placement in zip(host, placements, strict=True)
        ]
        with npu_ops.trace(strict=True) as trace:
            result = torch.ops.mine.h(*spread)
            result.sum().backward()
        assert {launch.kernel for launch in trace.launches} >= {"xlogy", "xlogy_backward"}
        assert result.placements == (expected,)
        torch.xlogy(*host).sum().backward()
        assert_close(result.full_tensor().cpu(), torch.xlogy(*host))
        assert_close([v.grad.full_tensor().cpu() for v in spread], [v.grad for v in host])


@check
def dtensor_shards_draw_their_own_numbers(rank):
    mesh = init_device_mesh("npu", (2,))
    torch.manual_seed(0)
    for placement, alike in (Shard(0), False), (Replicate(), True):
        local = torch.distributed.tensor.rand(
            8, device_mesh=mesh, placements=[placement]
        ).to_local()
        both = [torch.empty_like(local) for _ in range(2)]
        dist.all_gather(both, local)
        assert torch.equal(*both) == alike


def run_rank(rank, folder):
    npu_ops._ops.import_installed()
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=TIMEOUT)
    outcomes = {}
    for name, function in CHECKS.items():
        try:
            function(rank)
            outcomes[name] = "passed"
        except Exception:
            outcomes[name] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, rank, folder], env=environment) for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


@pytest.mark.parametrize("name", CHECKS)
def test_on_two_ranks(outcomes, name):
    for outcome in outcomes:
        assert outcome[name] == "passed", outcome[name]


def test_the_default_group_serves_both_devices(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        for device in ("cpu", "npu"):
            gathered = torch.zeros(1, device=device)
            dist.all_gather_single(gathered, torch.ones(1, device=device))
            assert gathered.item() == 1
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), Path(sys.argv[2]))
