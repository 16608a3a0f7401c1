"""A pretrained model follows eager's losses under Trainer, generates, and is saved as it was."""

import copy
import subprocess
import sys

import npu_ops
import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
sums = (f"Question: what is {a} plus {a + 1}? Answer: it is {2 * a + 1}." for a in range(10, 34))
data = [{"input_ids": ids, "labels": ids} for ids in tokenizer(list(sums)).input_ids]
pretrained = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def losses(model, reentrant):
    arguments = TrainingArguments(
        "trained",
        max_steps=4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        gradient_checkpointing_kwargs={"use_reentrant": reentrant},
        learning_rate=1e-4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=data)
    trainer.train()
    return torch.tensor([each["loss"] for each in trainer.state.log_history if "loss" in each])


def with_lora(model):
    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", lora_alpha=64))


for adapt, reentrant in (with_lora, True), (lambda model: model, False):
    eager = adapt(copy.deepcopy(pretrained)).npu()
    fused = adapt(npu_ops.fuse(copy.deepcopy(pretrained))).npu()
    with npu_ops.trace() as trace:
        actual = losses(fused, reentrant)
    expected = losses(eager, reentrant)
    print("losses:", actual.tolist(), "and in eager:", expected.tolist())
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=0)
    assert expected[-1] < expected[0]
    kernels = {each.kernel for each in trace.launches}
    assert {"LlamaRMSNorm", "LlamaMLP", "apply_rotary_pos_emb", "ForCausalLMLoss"} <= kernels
    assert ("Linear" in kernels) == (adapt is with_lora)

prompt = tokenizer("Question: what is", return_tensors="pt").to("npu")
with npu_ops.trace() as trace:
    texts = [x.eval().generate(**prompt, max_new_tokens=8, do_sample=False) for x in (fused, eager)]
assert texts[0].tolist() == texts[1].tolist()
assert "LlamaRMSNorm" in {each.kernel for each in trace.launches}

fused.save_pretrained("saved")
torch.save(copy.deepcopy(fused).cpu().state_dict(), "weights.pt")
LOAD = """
import sys
sys.modules["npu_ops"] = None
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("saved")
torch.testing.assert_close(model.state_dict(), torch.load("weights.pt"), rtol=0, atol=0)
"""
alone = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "HF_HUB_OFFLINE": "1"}
subprocess.run(
    [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}{LOAD}"], env=alone, check=True
)
