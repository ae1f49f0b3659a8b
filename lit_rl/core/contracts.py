"""The protocols through which envs, datamodules and algorithms meet without importing each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch

from lit_rl.core.batches import Obs
from lit_rl.core.clock import Clock
from lit_rl.core.seeds import Seeds
from lit_rl.core.spec import EnvSpec


class Episode(NamedTuple):
    """A whole game, with its raw return and the numbers in its last `info`."""

    env: int
    score: float
    length: int
    info: dict[str, float]


class Step(NamedTuple):
    """The outcome of one action in every env, as `[env, ...]` arrays. No step spans a reset."""

    next_obs: Any  # at an ending, the final observation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    obs: Any  # what to act on next: `next_obs`, or after an ending the next episode's first observation
    episodes: list[Episode]


class Envs(Protocol):
    """Envs stepped together. Adapters hide autoreset and map actions to each env's own range."""

    spec: EnvSpec
    count: int

    def reset(self, seeds: list[int]) -> Any:
        """Starts each env from its own seed, and returns the observations."""

    def step(self, action: np.ndarray) -> Step: ...

    def snapshot(self) -> Any:
        """What `restore` needs, as tensors and primitives; None if these envs cannot be restored."""

    def restore(self, snapshot: Any) -> Any:
        """Brings the envs back to a snapshot, and returns the observations."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Resources:
    """What one rank has to work with."""

    device: torch.device
    float_type: str = "float32"
    cores: int = 1
    world_size: int = 1
    ranks_on_node: int = 1


@dataclass(frozen=True)
class Link:
    """What a datamodule gets from the algorithm.

    Attributes:
        explore: Gives the policy's actions, and its notes on them, for a batch of NumPy observations.
        observe: Shows the normaliser a block of observations; None if there is no normaliser.
        agree: Whether something is true on every rank.
    """

    explore: Callable[[Any], tuple[np.ndarray, dict[str, torch.Tensor]]]
    observe: Callable[[Obs], None] | None
    agree: Callable[[bool], bool]
    discount: float
    seeds: Seeds


@runtime_checkable
class Experience(Protocol):
    """What an algorithm needs from its datamodule."""

    batch_type: type

    def open(self, resources: Resources, clock: Clock) -> EnvSpec:
        """Makes the envs and sets the clock's budget. From `start` on, it counts env steps on that clock."""

    def start(self, link: Link, rank_state: dict[str, Any] | None) -> None: ...

    def take_episodes(self) -> list[Episode]:
        """The episodes that have ended since the last call."""

    def rank_state(self) -> dict[str, Any]:
        """What this rank needs in order to go on, as tensors and primitives."""

    def describe_env(self) -> dict[str, Any]: ...
