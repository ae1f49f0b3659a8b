"""What datamodules hand to algorithms. Observations are raw: images are bytes and nothing is normalised."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree
import torch
from torch import Tensor

Obs: TypeAlias = Any  # a tensor, or nested dicts of tensors
Metrics: TypeAlias = dict[str, Tensor]

CPU = torch.device("cpu")


class Rollout(NamedTuple):
    """Consecutive steps of the current policy, all `[time, env, ...]`."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs  # at an ending, the final observation
    terminated: Tensor
    truncated: Tensor
    running_return: Tensor  # the episode's rewards so far, older ones discounted: the scale of returns
    notes: dict[str, Tensor]  # what the policy noted while acting


class Transitions(NamedTuple):
    """Replayed steps, all `[batch, ...]`. With n-step returns, each spans up to n steps."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    terminated: Tensor
    discount: Tensor  # γ to the power of the steps spanned
    weight: Tensor  # corrects for prioritised sampling; otherwise 1


class Trajectories(NamedTuple):
    """The observations of whole episodes, each with its final one, laid end to end."""

    obs: Obs
    length: list[int]


def to_tensors(arrays: Any, device: torch.device) -> Any:
    """An array, or a nest of them, as tensors on the device. On a CPU they share the arrays' memory."""
    if isinstance(arrays, np.ndarray) and device == CPU:  # every step comes this way
        return torch.from_numpy(arrays)
    return optree.tree_map(lambda leaf: torch.from_numpy(leaf).to(device), arrays)


def split_rows(batch: Any, size: int) -> list[Any]:
    """A nest of `[row, ...]` tensors as nests of `[size, ...]` views."""
    leaves, structure = optree.tree_flatten(batch)
    return [structure.unflatten(parts) for parts in zip(*(leaf.split(size) for leaf in leaves), strict=True)]


class Cycle:
    """One Lightning batch: many env steps and updates, played only as the algorithm iterates over it.

    Attributes:
        latest: The rollout or transitions drawn last, or None if the cycle held only warm-up steps.
        prioritise: Takes the TD errors of that batch, where the replay has a use for them.
    """

    def __init__(self, batches: Iterator[Any], prioritise: Callable[[Any], None] | None = None) -> None:
        self._batches = batches
        self.prioritise = prioritise
        self.latest: Any = None

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            if type(batch) is not Trajectories:
                self.latest = batch
            yield batch
