"""A tanh for eager passes over a whole rollout.

torch leaves a CPU's tanh to MKL, which on AMD processors takes longer than all of a perceptron's matrix
products. `2 sigmoid(2x) - 1` is five times as quick there, and within 2e-7 of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

FEWEST_ELEMENTS = 2**14  # below this, the extra calls cost more than they save


@contextmanager
def quick_tanh(module: nn.Module) -> Iterator[None]:
    """Stands in for each `nn.Tanh` that follows an `nn.Linear` in an `nn.Sequential`.

    Nothing else reads such a layer's input, so it is overwritten, which saves mapping fresh memory.
    """
    places = [
        (layers, position, layer)
        for layers in module.modules()
        if type(layers) is nn.Sequential
        for position, (before, layer) in enumerate(pairwise(layers), 1)
        if type(before) is nn.Linear and type(layer) is nn.Tanh
    ]
    for layers, position, _ in places:
        layers[position] = _QuickTanh()
    try:
        yield
    finally:
        for layers, position, layer in places:
            layers[position] = layer


class _QuickTanh(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        pays = values.is_cpu and values.dtype == torch.float32 and values.numel() >= FEWEST_ELEMENTS
        return _TanhBySigmoid.apply(values) if pays else values.tanh()


class _TanhBySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.mark_dirty(values.mul_(2).sigmoid_().mul_(2).sub_(1))
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)
