"""A training script as it would be written for two cards. It knows nothing of npu-ops."""

import copy
import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
device = torch.device("npu", rank)

stacked = torch.empty(2, 3, 2, device="npu")
dist.all_gather_into_tensor(stacked, torch.full((3, 2), float(rank), device="npu"))
assert (stacked.device, stacked.sum((1, 2)).tolist()) == (device, [0, 6])
part = torch.empty(3, 2, device="npu")
dist.reduce_scatter_tensor(part, stacked)
assert part.sum().item() == 12 * rank

torch.manual_seed(0)
initial = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
batches = torch.randn(2, 5, 4)


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        torch.hypot(*model(x).unbind(-1)).mean().backward()
        optimizer.step()
    return model(x).detach()


expected = train(copy.deepcopy(initial), batches)[rank]
for wrap in (
    lambda model: DistributedDataParallel(model.npu(), device_ids=[rank]),
    lambda model: FullyShardedDataParallel(model, device_id=rank),
    fully_shard,
):
    result = train(wrap(copy.deepcopy(initial)), batches[rank].npu())
    assert result.device == device
    torch.testing.assert_close(result.cpu(), expected)
dist.barrier()
dist.destroy_process_group()
