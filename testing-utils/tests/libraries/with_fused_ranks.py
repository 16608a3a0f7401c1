"""A fused Llama gives eager's gradients under DDP and FSDP2, on two processes."""

import copy

import npu_ops
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


def sharded(model):
    mesh = init_device_mesh("npu", (2,))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(model, tokens):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
    return [getattr(x.grad, "to_local", x.grad.detach)() for x in model.parameters()]


def main(rank):
    dist.init_process_group("hccl", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=4))
    tokens = torch.randint(96, (2, 3, 12))[rank].npu()
    ways = [
        (DistributedDataParallel, lambda x: DistributedDataParallel(npu_ops.fuse(x))),
        (sharded, lambda x: sharded(npu_ops.fuse(x))),
        (sharded, lambda x: npu_ops.fuse(sharded(x))),
    ]
    for plain, fusing in ways:
        with npu_ops.trace() as trace:
            actual = train(fusing(copy.deepcopy(model).npu()), tokens)
        expected = train(plain(copy.deepcopy(model).npu()), tokens)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)
        kernels = {each.kernel for each in trace.launches}
        assert {"LlamaRMSNorm", "LlamaMLP", "apply_rotary_pos_emb", "ForCausalLMLoss"} <= kernels
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
