"""An mmengine Runner, with a fused optimizer and with mixed precision."""

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
        self.losses = []

    def forward(self, x, mode):
        self.losses.append(torch.hypot(*self.layer(x).float().unbind(-1)).mean())
        return {"loss": self.losses[-1]}


torch.manual_seed(0)
for wrapper, optimizer in ("OptimWrapper", "NpuFusedAdamW"), ("AmpOptimWrapper", "Adam"):
    model = Runner(
        model=Model(),
        work_dir=wrapper,
        train_dataloader=torch.utils.data.DataLoader([{"x": x} for x in torch.randn(8, 4)], 8),
        optim_wrapper={"type": wrapper, "optimizer": {"type": optimizer, "lr": 0.02}},
        train_cfg={"by_epoch": True, "max_epochs": 6},
    ).train()
    assert {loss.device.type for loss in model.losses} == {"npu"}
    assert model.losses[-1] < model.losses[0]
