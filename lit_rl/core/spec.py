"""What an env observes and accepts, as plain data that a checkpoint can hold."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

SMALLEST_IMAGE = 36  # the side that the three Nature convolutions reduce to one pixel
ACTION_MASK = "action_mask"  # the part of a Dict observation that marks the legal actions
SOLO = ""  # the one group of an env that has a single agent


@dataclass(frozen=True)
class ArraySpec:
    """One array of an observation.

    Attributes:
        dtype: The type that it is stored in.
        categories: For discrete observations, how many values each element can take.
        start: For discrete observations, each element's first value.
        scale: The factor that brings bytes into [0, 1].
        frames: How many consecutive frames are stacked along the first axis.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    categories: tuple[int, ...] = ()
    start: tuple[int, ...] = ()
    scale: float = 1.0
    frames: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        has_pixel_axes = len(self.shape) in ((2, 3, 4) if self.dtype == "uint8" else (3, 4))
        return has_pixel_axes and not self.categories and sorted(self.shape)[-2] >= SMALLEST_IMAGE


ObsSpec: TypeAlias = "ArraySpec | dict[str, ObsSpec]"


@dataclass(frozen=True)
class BoxActions:
    """Continuous actions. Agents give flat vectors in [-1, 1]; an unbounded dimension passes unchanged."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def is_bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def uniform(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.uniform(-1, 1, (count, self.size))

    def layout(self, float_type: str) -> tuple[tuple[int, ...], str]:
        """The shape and type of one action as an agent gives it."""
        return (self.size,), float_type

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """`[batch, size]` to `[batch, *shape]`, within each dimension's own bounds."""
        centre, radius, low, high = self.mapping
        scaled = np.minimum(np.maximum(action * radius + centre, low), high)
        return scaled.astype(self.dtype, copy=False).reshape(-1, *self.shape)

    @cached_property
    def mapping(self) -> tuple[np.ndarray, ...]:
        """Each dimension's centre, radius, and lower and upper bound."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = np.isfinite(low) & np.isfinite(high)
        bottom, top = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return tuple(part.astype(self.dtype) for part in ((top + bottom) / 2, (top - bottom) / 2, low, high))


@dataclass(frozen=True)
class DiscreteActions:
    """One choice (`shape` is empty) or several. Agents count each from 0."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    start: tuple[int, ...]
    dtype: str = "int64"

    def uniform(self, random: np.random.Generator, count: int) -> np.ndarray:
        choices = random.integers(self.counts, size=(count, len(self.counts)))
        return choices if self.shape else choices[:, 0]

    def layout(self, float_type: str) -> tuple[tuple[int, ...], str]:
        return ((len(self.counts),) if self.shape else ()), "int64"

    def to_env(self, action: np.ndarray) -> np.ndarray:
        shifted = action + self.start if any(self.start) else action
        return shifted.astype(self.dtype, copy=False).reshape(-1, *self.shape)


@dataclass(frozen=True)
class EnvSpec:
    obs: ObsSpec
    action: BoxActions | DiscreteActions

    @property
    def groups(self) -> dict[str, "EnvSpec"]:
        return {SOLO: self}

    @cached_property
    def has_action_mask(self) -> bool:
        mask = self.obs.get(ACTION_MASK) if isinstance(self.obs, dict) else None
        is_one_choice = isinstance(self.action, DiscreteActions) and not self.action.shape
        return is_one_choice and isinstance(mask, ArraySpec) and mask.shape == self.action.counts  # type: ignore[union-attr]

    def agents_in(self, group: str) -> int:
        return 1

    def random_actions(self, random: np.random.Generator, obs: Any, count: int) -> Any:
        """Uniform among the legal ones."""
        if not self.has_action_mask:
            return self.action.uniform(random, count)
        return (random.random(obs[ACTION_MASK].shape) + (obs[ACTION_MASK] > 0)).argmax(axis=-1)

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class TeamSpec:
    """An env with several agents. Those of one group have the same spec, and share what they learn."""

    groups: dict[str, EnvSpec]
    agents: dict[str, tuple[str, ...]]

    def agents_in(self, group: str) -> int:
        return len(self.agents[group])

    def random_actions(self, random: np.random.Generator, obs: Any, count: int) -> Any:
        return [self.groups[turn.group].random_actions(random, turn.obs, 1) for turn in obs]

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)


def spec_from_plain(plain: dict[str, Any]) -> Any:
    def obs_spec(node: dict[str, Any]) -> ObsSpec:
        if isinstance(node.get("dtype"), str):
            return ArraySpec(**node)
        return {key: obs_spec(child) for key, child in node.items()}

    if "groups" in plain:
        groups = {name: spec_from_plain(group) for name, group in plain["groups"].items()}
        return TeamSpec(groups, plain["agents"])
    action_type = BoxActions if "low" in plain["action"] else DiscreteActions
    return EnvSpec(obs_spec(plain["obs"]), action_type(**plain["action"]))


def stack_observations(spec: ObsSpec, raw: list[Any]) -> Any:
    """Observations as an env gives them, copied into one batch of the stored type."""
    if isinstance(spec, ArraySpec):
        return np.array(raw, dtype=spec.dtype)
    return {
        key: stack_observations(child, [obs_part(obs, key) for obs in raw]) for key, child in spec.items()
    }


def obs_part(obs: Any, key: str) -> Any:
    """A part of a Dict observation, or of a Tuple one, whose parts are named by position."""
    return obs[int(key)] if isinstance(obs, tuple | list) else obs[key]
