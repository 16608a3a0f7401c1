"""Accelerator(), and a model that device_map="auto" spreads over the devices."""

import torch
from accelerate import Accelerator
from transformers import AutoModelForCausalLM, LlamaConfig

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=8, num_attention_heads=2
)
AutoModelForCausalLM.from_config(config).save_pretrained("model")
tokens = torch.randint(32, (4, 8))

model = AutoModelForCausalLM.from_pretrained("model")
assert model.device.type == "cpu"
expected = model(tokens).logits

spread = AutoModelForCausalLM.from_pretrained("model", device_map="auto")
devices = {parameter.device for parameter in spread.parameters()}
assert len(devices) > 1
assert {device.type for device in devices} == {"npu"}
torch.testing.assert_close(spread(tokens.to(spread.device)).logits.cpu(), expected)
assert spread.generate(tokens[:1].to(spread.device), max_new_tokens=2).device.type == "npu"

accelerator = Accelerator()
loader = torch.utils.data.DataLoader(tokens, batch_size=4)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
losses = []
for _ in range(3):
    for batch in loader:
        optimizer.zero_grad()
        losses.append(model(batch, labels=batch).loss)
        accelerator.backward(losses[-1])
        optimizer.step()
assert accelerator.device.type == losses[0].device.type == "npu"
assert losses[-1] < losses[0]
