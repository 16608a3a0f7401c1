"""A script for CUDA that has gained only the import of transfer_to_npu."""

import pathlib

import torch
import torch.distributed as dist
from torch import nn
from torch.cuda.amp import GradScaler, autocast
from torch_npu.contrib import transfer_to_npu  # noqa: F401

assert torch.cuda.is_available()
torch.cuda.set_device("cuda:1")
torch.cuda.manual_seed_all(0)
device = torch.device("cuda")
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)

model = nn.Sequential(nn.LazyLinear(8), nn.ReLU(), nn.Linear(8, 2)).to(device)
model(torch.zeros(1, 4, device="cuda"))
model = nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[1])
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
data = torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=16, pin_memory=True)
losses = []
for scaler, mixed in [
    (GradScaler(init_scale=8.0), autocast),
    (torch.amp.GradScaler("cuda", init_scale=8.0), lambda: torch.autocast("cuda")),
    (torch.cuda.amp.GradScaler(init_scale=8.0), torch.cuda.amp.autocast),
]:
    for batch in data:
        optimizer.zero_grad()
        with mixed():
            result = model(batch.cuda(non_blocking=True))
        assert result.dtype == torch.float16
        loss = torch.hypot(*result.float().unbind(-1)).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
assert losses[-1] < losses[0]

pathlib.Path("cuda").mkdir()
torch.save(loss.cpu(), "cuda/cuda.pt")
with torch.device("cuda"):
    within = torch.ones(1)
generator = torch.Generator("cuda")
assert isinstance(generator, torch.Generator)
with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device("cuda:1"):
    made = [
        torch.load("cuda/cuda.pt", map_location=device),
        torch.randn(2, device=device, generator=generator),
        torch.ones_like(torch.ones(1), device="cuda:1"),
        torch.cuda.FloatTensor([1]),
        torch.ones(1).type(torch.cuda.LongTensor),
        torch.ones(1).type("torch.cuda.FloatTensor"),
        torch.ones(1).new_zeros(1, device=1),
        torch.compile(lambda x: x.to("cuda") + torch.ones(1, device="cuda"))(torch.ones(1)),
        torch.ones(1).cuda("cuda:1"),
        nn.Linear(1, 1).cuda(device).weight,
        torch.asarray([1], device="cuda"),
        within,
        loss,
    ]
torch.cuda.synchronize()
assert all(each.is_cuda and str(each.device) == "npu:1" for each in made)
assert torch.cuda.max_memory_allocated(device) == torch.cuda.memory.max_memory_allocated() > 0
dist.destroy_process_group()
