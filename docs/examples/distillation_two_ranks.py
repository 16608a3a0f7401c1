"""distillation.py with DistributedDataParallel: each rank trains on batches of its own.

torchrun --standalone --nproc-per-node 2 docs/examples/distillation_two_ranks.py
"""

import os

import npu_ops
import torch
import torch.distributed as dist
from distillation import compare, distil
from torch.nn.parallel import DistributedDataParallel


def distil_together(device: str) -> list[float]:
    """The loss at each step, averaged over the ranks."""
    losses = torch.tensor(distil(device, dist.get_rank(), DistributedDataParallel), device=device)
    dist.all_reduce(losses)
    return (losses / dist.get_world_size()).tolist()


if __name__ == "__main__":
    # The embedded device is npu:0 in every process.
    torch.npu.set_device(int(os.environ["LOCAL_RANK"]) % torch.npu.device_count())
    dist.init_process_group("cpu:gloo,npu:hccl" if npu_ops.backend() == "ascend" else "gloo")
    report = compare(distil_together)
    if dist.get_rank() == 0:
        print(report)
    dist.destroy_process_group()
