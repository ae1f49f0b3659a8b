"""Running statistics that scale observations and rewards. They change only in `update`."""

from collections.abc import Callable
from typing import Any

import optree
import torch
from torch import Tensor, nn

from lit_rl.core import Obs, ObsSpec

# Rows to their count, mean and biased variance. The engine's version covers all ranks.
Moments = Callable[[Tensor], tuple[int, Tensor, Tensor]]

EPSILON = torch.finfo(torch.float32).eps


class RunningMoments(nn.Module):
    """The mean and variance of everything seen so far (Chan et al., 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        # float64, since a float32 count stops growing at 2**24.
        self.register_buffer("count", torch.tensor(EPSILON, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, values: Tensor, moments: Moments) -> None:
        count, mean, variance = moments(values.reshape(-1, *self.mean.shape).double())
        self.count += count
        share, shift = count / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)

    def scale(self, values: Tensor) -> Tensor:
        return values * (self.variance + EPSILON).rsqrt().to(values.dtype)

    def forward(self, values: Tensor) -> Tensor:
        return self.scale(values - self.mean.to(values.dtype))


class ObsNormaliser(nn.Module):
    """Standardises and clips the real-valued parts of an observation; images and categories pass."""

    def __init__(self, spec: ObsSpec, clip: float) -> None:
        super().__init__()
        self.clip = clip
        leaves: list[Any] = optree.tree_leaves(spec)  # type: ignore[arg-type]
        self.parts = nn.ModuleList(
            RunningMoments(leaf.shape)
            if leaf.dtype.startswith("float") and not leaf.is_image
            else nn.Identity()
            for leaf in leaves
        )

    def update(self, obs: Obs, moments: Moments) -> None:
        for part, leaf in zip(self.parts, optree.tree_leaves(obs), strict=True):
            if isinstance(part, RunningMoments):
                part.update(leaf, moments)

    def forward(self, obs: Obs) -> Obs:
        leaves, structure = optree.tree_flatten(obs)
        return structure.unflatten(
            part(leaf).clamp(-self.clip, self.clip) if isinstance(part, RunningMoments) else leaf
            for part, leaf in zip(self.parts, leaves, strict=True)
        )


class RewardScaler(nn.Module):
    """Divides rewards by the running spread of the discounted return, and clips them."""

    def __init__(self, clip: float = 10.0) -> None:
        super().__init__()
        self.clip = clip
        self.returns = RunningMoments()

    def forward(self, reward: Tensor, running_return: Tensor, moments: Moments) -> Tensor:
        """Takes in a rollout's returns, then scales its rewards."""
        self.returns.update(running_return, moments)
        return self.returns.scale(reward).clamp(-self.clip, self.clip)
