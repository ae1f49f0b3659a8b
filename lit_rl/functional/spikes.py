"""Spike trains and their surrogate gradients (Tang et al., 2020). Time is the first axis."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

ENCODER_THRESHOLD = 0.999  # just under 1, so that an activation of 1 fires on every step


def regular_spikes(activation: Tensor, steps: int) -> Tensor:
    """The spikes of an accumulator that gains `activation` each step and loses its threshold on firing.

    In closed form, with the gradient that results from treating firing as the identity.
    """
    return _RegularSpikes.apply(activation, steps)


def poisson_spikes(activation: Tensor, steps: int) -> Tensor:
    """An independent spike with probability `activation` each step; the gradient passes straight through."""
    chance = torch.rand(steps, *activation.shape, dtype=activation.dtype, device=activation.device)
    return (chance < activation).to(activation.dtype) + (activation - activation.detach())


def lif_spikes(
    drive: Tensor, current_decay: float, voltage_decay: float, threshold: float, window: float
) -> Tensor:
    """The spikes of current-based leaky integrate-and-fire neurons that start at rest.

    A spike's derivative is taken as 1 within `window` of the threshold and 0 elsewhere, also in the reset.
    """
    return _LeakyIntegrateAndFire.apply(drive, current_decay, voltage_decay, threshold, window)


class _RegularSpikes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activation: Tensor, steps: int) -> Tensor:
        time = torch.arange(steps + 1, dtype=activation.dtype, device=activation.device)
        time = time.view(-1, *[1] * activation.ndim)
        fired_so_far = ((time * activation / ENCODER_THRESHOLD).ceil() - 1).clamp(min=0)
        return fired_so_far[1:] - fired_so_far[:-1]

    @staticmethod
    def backward(ctx: Any, spike_grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        # Numbers, not a tensor: a compiled kernel would work the powers out again for each neuron.
        slopes = [
            (1 - (1 - ENCODER_THRESHOLD) ** time) / ENCODER_THRESHOLD
            for time in range(1, len(spike_grad) + 1)
        ]
        return reduce(torch.add, map(torch.mul, spike_grad, slopes, strict=True)), None


class _LeakyIntegrateAndFire(torch.autograd.Function):
    """One autograd node for all time steps, which keeps only the voltages."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, *constants: float) -> Tensor:
        current_decay, voltage_decay, threshold, _ = ctx.constants = constants
        current = drive[0]
        voltages = [current]
        for step_drive in drive[1:]:
            current = current_decay * current + step_drive
            voltages.append(voltage_decay * voltages[-1] * (voltages[-1] <= threshold) + current)
        voltage = torch.stack(voltages)
        ctx.save_for_backward(voltage)
        return (voltage > threshold).to(drive.dtype)

    @staticmethod
    def backward(ctx: Any, spike_grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        current_decay, voltage_decay, threshold, window = ctx.constants
        (voltage,) = ctx.saved_tensors
        surrogate = ((voltage - threshold).abs() < window).to(voltage.dtype)
        through_spike = surrogate * spike_grad
        through_next = voltage_decay * ((voltage <= threshold).to(voltage.dtype) - surrogate * voltage)
        voltage_grad = through_spike[-1]
        current_grads = [voltage_grad]
        for step in reversed(range(len(voltage) - 1)):
            voltage_grad = through_spike[step] + through_next[step] * voltage_grad
            current_grads.append(voltage_grad + current_decay * current_grads[-1])
        return torch.stack(current_grads[::-1]), None, None, None, None
