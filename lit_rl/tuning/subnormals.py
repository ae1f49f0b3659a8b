"""Keeps subnormal numbers, which Intel processors are very slow to multiply, out of optimizers' state."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

SMALLEST_NORMAL = torch.finfo(torch.float32).smallest_normal


@torch.no_grad()
def flush_subnormals(optimizers: Iterable[Optimizer]) -> None:
    """A dead neuron's running averages decay towards zero, and rounding would hold them just short of it."""
    for optimizer in optimizers:
        for state in optimizer.state.values():
            for average in filter(_is_plain_array, state.values() if isinstance(state, dict) else ()):
                torch.hardshrink(average, SMALLEST_NORMAL, out=average)


def _is_plain_array(value: object) -> bool:
    """Leaves out counts, and the sparse or quantised state that some optimizers keep."""
    return (
        type(value) is Tensor
        and value.is_cpu
        and value.ndim > 0
        and (value.dtype, value.layout) == (torch.float32, torch.strided)
    )
