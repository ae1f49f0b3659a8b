"""Losses and their diagnostics. Arguments are `[batch]` unless stated; results are scalars."""

import torch
from torch import Tensor

from lit_rl.core import Metrics


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The negative of PPO's objective (Schulman et al., 2017, equation 7)."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """Half the squared error; with `clip`, the larger of that and the error with the change clipped."""
    error = (value - target).square()
    if clip is not None:
        clipped = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (clipped - target).square())
    return 0.5 * error.mean()


def ratio_diagnostics(log_ratio: Tensor, clip: float) -> Metrics:
    """Two estimates of KL(old ‖ new), and the share of probability ratios outside the clip range."""
    change = log_ratio.expm1()
    return {
        "kl": (change - log_ratio).mean(),
        "naive_kl": -log_ratio.mean(),
        "clip_fraction": (change.abs() > clip).to(log_ratio.dtype).mean(),
    }


def value_diagnostics(value: Tensor, advantage: Tensor) -> Metrics:
    """Their means, that of the λ-return, and the share of its variance that the values explain."""
    target = value + advantage
    unexplained = advantage.var(correction=0) / target.var(correction=0).clamp(min=1e-12)
    means = {"value": value.mean(), "return": target.mean(), "advantage": advantage.mean()}
    return means | {"explained_variance": 1 - unexplained}


def critics_loss(error: Tensor, weight: Tensor) -> Tensor:
    """The sum over critics of the weighted mean squared error; `error` is `[critic, batch]`."""
    return (weight * error.square()).mean(dim=1).sum()


def huber_loss(error: Tensor, weight: Tensor, threshold: float) -> Tensor:
    """The weighted mean of a loss that is half the square up to `threshold`, and linear beyond it."""
    inner = error.abs().clamp(max=threshold)
    return (weight * inner * (error.abs() - 0.5 * inner)).mean()


def info_nce(logits: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of picking, for each prediction j, its own target i = j, and the share picked rightly.

    `logits` is `[step, target, prediction]`. `exists`, `[step, target]`, leaves pairs out as both.
    """
    logits = logits.masked_fill(~exists[:, :, None], torch.finfo(logits.dtype).min)
    log_prob = logits.log_softmax(dim=1).diagonal(dim1=1, dim2=2)
    is_right = logits.argmax(dim=1) == torch.arange(logits.shape[1], device=logits.device)
    return -log_prob[exists].mean(), is_right[exists].to(logits.dtype).mean()


def saturation_loss(action: Tensor) -> Tensor:
    """For `[batch, dimension]` actions out of a tanh: the squared excess of its inputs over ±2."""
    before_tanh = action.abs().clamp(max=1 - 1e-6).atanh()
    return (before_tanh - 2).relu().square().sum(dim=-1).mean()
