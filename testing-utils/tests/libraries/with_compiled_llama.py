"""A training step of a small Llama and a small Gemma, through torch.compile's npu_ops backend."""

import copy

import npu_ops
import torch
import transformers


def step(model, tokens):
    with npu_ops.trace(strict=True) as trace:
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        gradients = torch.autograd.grad(loss, list(model.parameters()))
    return (loss, gradients), len(trace.launches) + len(trace.fallbacks)


sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
for kind in transformers.LlamaConfig, transformers.GemmaConfig:
    torch.manual_seed(0)
    eager = transformers.AutoModelForCausalLM.from_config(kind(**sizes, **heads)).to("npu")
    compiled = torch.compile(copy.deepcopy(eager), backend="npu_ops")
    tokens = torch.randint(96, (3, 12)).to("npu")
    step(compiled, tokens)
    (actual, ours), (expected, theirs) = step(compiled, tokens), step(eager, tokens)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    print(f"{kind.model_type}: {ours} calls on the device, against {theirs} in eager")
    assert ours <= 0.6 * theirs
