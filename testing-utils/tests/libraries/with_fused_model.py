"""Measures a bfloat16 training step with checkpointing, eager and after `npu_ops.fuse(model)`.

Run it under `npu-ops run --profile`, with the name of a model and optionally `--small`. It prints
one line of JSON, in which each figure is the fused model's over eager's, except the seconds that
the first step takes beyond a later one.
"""

import copy
import gc
import json
import os
import sys
import time
from pathlib import Path

import npu_ops
import torch
import transformers
from _npu_ops_startup.process import TALLY_VARIABLE
from npu_ops_testing._findings import profile

NAME, IS_SMALL = sys.argv[1], "--small" in sys.argv
LAYERS, LENGTH = (4, 256) if IS_SMALL else (16, 2048)
SIZES = {"hidden_size": 256, "intermediate_size": 896, "num_hidden_layers": LAYERS}
EXPERTS = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **{"num_experts_per_tok": 2, "moe_intermediate_size": 448},
}


def checkpointed(model):
    getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()


def language_model(kind):
    config = transformers.AutoConfig.for_model(kind)
    wanted = {**SIZES, **EXPERTS, "vocab_size": 8000, "max_position_embeddings": LENGTH}
    wanted |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    wanted |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    derived = [name for name in wanted if isinstance(getattr(type(config), name, None), property)]
    given = {name: x for name, x in wanted.items() if hasattr(config, name) and name not in derived}
    config = transformers.AutoConfig.for_model(kind, **given)
    tokens = torch.randint(8000, (2, LENGTH))
    if kind in ("bert", "modernbert"):
        model, options = transformers.AutoModelForMaskedLM.from_config(config), {}
    else:
        model, options = transformers.AutoModelForCausalLM.from_config(config), {"use_cache": False}
    checkpointed(model)
    return model, lambda model: model(tokens.npu(), labels=tokens.npu(), **options).loss


def lora():
    import peft

    model, loss = language_model("llama")
    config = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config), loss


def vision_transformer():
    config = transformers.ViTConfig(**SIZES, num_attention_heads=4, num_labels=1000)
    model = transformers.ViTForImageClassification(config)
    checkpointed(model)
    images, labels = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
    return model, lambda model: model(images.to("npu", model.dtype), labels=labels.npu()).loss


def diffusion_transformer():
    import diffusers

    model = diffusers.FluxTransformer2DModel(
        **{"num_layers": LAYERS // 2, "num_single_layers": LAYERS // 2, "num_attention_heads": 4},
        **{"attention_head_dim": 64, "joint_attention_dim": 64, "pooled_projection_dim": 64},
        axes_dims_rope=(16, 24, 24),
    )
    model.enable_gradient_checkpointing()
    count = LENGTH // 2
    inputs = [torch.randn(2, count, 64), torch.randn(2, 64, 64), torch.randn(2, 64), torch.ones(2)]
    positions = [torch.randint(32, (each, 3)).float() for each in (count, 64)]

    def loss(model):
        given = [each.to("npu", model.dtype) for each in inputs + positions]
        return model(*given).sample.float().square().mean()

    return model, loss


def totals():
    found = profile.data(profile.counters.files(Path(os.environ[TALLY_VARIABLE]).parent))
    return found["launches"], found["bytes"]


def seconds():
    """On the clock, and of CPU time with the compiler's, which a busy machine does not inflate."""
    return time.perf_counter(), sum(os.times()[:4])


def step(model, loss):
    """Gives the step's launches, bytes, peak of memory above the weights, and seconds."""
    model.zero_grad()
    gc.collect()
    torch.manual_seed(0)
    torch.npu.reset_peak_memory_stats()
    before = *totals(), torch.npu.memory_allocated(), *seconds()
    loss(model).backward()
    after = *totals(), torch.npu.max_memory_allocated(), *seconds()
    return torch.tensor(after, dtype=torch.float64) - torch.tensor(before, dtype=torch.float64)


def gradients(model):
    found = [each.grad for each in model.parameters() if each.grad is not None]
    return torch.cat([each.float().flatten().cpu() for each in found])


torch.manual_seed(0)
makers = {"lora": lora, "vit": vision_transformer, "flux": diffusion_transformer}
eager, loss = makers[NAME]() if NAME in makers else language_model(NAME)
eager = eager.to("npu", torch.bfloat16).train()
exact, fused = copy.deepcopy(eager).float(), npu_ops.fuse(copy.deepcopy(eager))
theirs, first = step(eager, loss), step(fused, loss)
with npu_ops.trace() as trace:
    ours = step(fused, loss)
step(exact, loss)
errors = [(gradients(each) - gradients(exact)).norm().item() for each in (fused, eager)]
figures = dict(zip(("launches", "bytes", "memory"), (ours / theirs).tolist(), strict=False))
figures |= {"first_memory": (first / theirs)[2].item(), "error": errors[0] / errors[1]}
figures |= dict(
    zip(("first_seconds", "first_cpu_seconds"), (first - ours)[3:].tolist(), strict=True)
)
print(trace, file=sys.stderr)
print(json.dumps({"model": NAME, **{name: round(x, 3) for name, x in figures.items()}}))
