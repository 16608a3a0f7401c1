"""Hugging Face's Trainer in float32 and bfloat16, each resumed from a checkpoint."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

tokens = torch.randint(32, (16, 8), generator=torch.Generator().manual_seed(0))
data = [{"input_ids": row, "labels": row} for row in tokens]


def train(folder, dtype, optimizer, resume=None):
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    seen = set()
    model.lm_head.register_forward_hook(lambda _, __, out: seen.add((out.device.type, out.dtype)))
    if "--plant" in sys.argv:
        model.lm_head.register_forward_hook(
            lambda _, __, out: out + 0 * torch.ones(1).npu().lgamma()
        )
    arguments = TrainingArguments(
        folder,
        max_steps=4,
        save_steps=2,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        bf16=dtype == torch.bfloat16,
        optim=optimizer,
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train(resume_from_checkpoint=resume)
    assert trainer.evaluate()["eval_loss"] > 0
    assert seen == {("npu", dtype)}
    return model.state_dict()


for dtype, optimizer in (torch.float32, "adamw_torch"), (torch.bfloat16, "adamw_torch_npu_fused"):
    whole = train("whole", dtype, optimizer)
    # Dropout is on, so this needs the device's generator to be restored too.
    resumed = train("resumed", dtype, optimizer, resume="whole/checkpoint-2")
    torch.testing.assert_close(resumed, whole)
