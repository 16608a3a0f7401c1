"""A small model whose work can be counted by hand. test_profile.py has the count."""

import sys

import npu_ops
import torch
from torch import nn

ROWS, WIDTH = 64, 128


class Gate(nn.Module):
    def forward(self, x):
        return (x.float() * 2).exp()


def first_half(x):
    return x[:, : WIDTH // 2]


def formula(x):
    return -(x * 3)


def activate(x, fused=npu_ops.fuse(formula)):  # noqa: B008
    return fused(x) if "--fuse" in sys.argv else formula(x)


def look_up(table, rows):
    return table[rows]


def main():
    torch.manual_seed(0)
    x = torch.rand(ROWS, WIDTH, dtype=torch.bfloat16).npu().requires_grad_()
    weight, upstream = torch.rand(WIDTH, WIDTH).npu(), torch.rand(ROWS, WIDTH // 2).npu()
    for _ in range(3):
        result = activate(first_half(Gate()(x) @ weight))
        (gradient,) = torch.autograd.grad(result, x, upstream)
    look_up(weight, torch.arange(2).npu())
    print(result.cpu().sum().item(), gradient.cpu().sum().item())


main()
