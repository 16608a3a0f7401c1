"""A Llama with flash_attention_2 and a padded batch, against eager attention on the CPU."""

from unittest import mock

import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.integrations import npu_flash_attention

torch.manual_seed(0)
sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3)
AutoModelForCausalLM.from_config(config).save_pretrained("model")
tokens = torch.randint(32, (3, 8))
real = torch.tensor([[1] * 8, [1] * 5 + [0] * 3, [0] * 6 + [1] * 2]).bool()


def run(device, attention, dtype):
    model = AutoModelForCausalLM.from_pretrained(
        "model", attn_implementation=attention, dtype=dtype
    )
    logits = model.to(device)(tokens.to(device), attention_mask=real.to(device)).logits[real]
    logits.float().square().mean().backward()
    return logits.float().cpu(), [each.grad.float().cpu() for each in model.parameters()]


fused = npu_flash_attention.npu_fusion_attention
with mock.patch.object(npu_flash_attention, "npu_fusion_attention", wraps=fused) as spy:
    actual = run("npu", "flash_attention_2", torch.float16)
assert [call.kwargs["input_layout"] for call in spy.call_args_list] == ["TND"] * 2
torch.testing.assert_close(actual, run("cpu", "eager", torch.float32), rtol=0.02, atol=0.03)
