"""Action distributions, and sampling that compiles and never waits for the host."""

import math

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn.functional import softplus


def diagonal_gaussian(mean: Tensor, log_std: Tensor) -> Distribution:
    return Independent(Normal(mean, log_std.exp(), validate_args=False), 1, validate_args=False)


def categorical(logits: Tensor) -> Distribution:
    """One choice from `[batch, options]` logits, or several from `[batch, choices, options]`."""
    choice = Categorical(logits=logits, validate_args=False)
    return choice if logits.ndim == 2 else Independent(choice, 1, validate_args=False)


class SquashedGaussian(Distribution):
    """The tanh of a diagonal Gaussian (Haarnoja et al., 2018, appendix C)."""

    has_rsample = True

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        super().__init__(mean.shape[:-1], mean.shape[-1:], validate_args=False)
        self.gaussian = diagonal_gaussian(mean, log_std)

    @property
    def mode(self) -> Tensor:
        return self.gaussian.mode.tanh()

    def rsample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self.gaussian.rsample(sample_shape).tanh()

    def rsample_with_log_prob(self) -> tuple[Tensor, Tensor]:
        raw = self.gaussian.rsample()
        log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # log(1 - tanh²), finite when tanh is ±1
        return raw.tanh(), self.gaussian.log_prob(raw) - log_slope.sum(dim=-1)


def draw(distribution: Distribution) -> Tensor:
    """One sample. The stock `sample` methods check their arguments, which a CUDA graph cannot hold."""
    if isinstance(distribution, Independent):
        return draw(distribution.base_dist)
    if isinstance(distribution, Categorical):
        gumbel = -(-torch.rand_like(distribution.logits).log()).log()
        return (distribution.logits + gumbel).argmax(dim=-1)
    return distribution.rsample() if distribution.has_rsample else distribution.sample()


def perturb(action: Tensor, noise: float, noise_clip: float = math.inf) -> Tensor:
    """Adds clipped Gaussian noise, drawn afresh for every element, and keeps the result in [-1, 1]."""
    return (action + (noise * torch.randn_like(action)).clamp(-noise_clip, noise_clip)).clamp(-1, 1)
