"""What a card would do otherwise than the embedded device, as `npu-ops run` reports it.

`rules` is the table of findings, and `torch_npu.json`, which `survey` writes, lists the ops that a
card leaves to the CPU. `kernel_limits` lists what happens inside an op that has a kernel. `calls`
and `limits` tell when a rule applies. Each process keeps its counts through `record`, and `report`
adds them up. For `--profile`, `profiling` counts and `profile` adds up.
"""
