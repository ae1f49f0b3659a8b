"""What an env observes and accepts, as plain data that a checkpoint can hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_rl.core.memory import zeros
from lit_rl.core.nests import Obs, leaves, map_leaves

SMALLEST_IMAGE = 36  # the side that the three Nature convolutions reduce to one pixel
NOT_AN_IMAGE = -1
ACTION_MASK = "action_mask"  # the part of a Dict observation, or of `info`, that marks the legal actions
OBS = "obs"  # the env's own observation, where it is stored with a mask that came beside it
STATE, JOINED = (
    "state",
    "joined",
)  # what a team's critic may see: the env's state, and every agent's observation
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # the parts of a goal env's observation
SOLO = ""  # the one group of an env that has a single agent


@dataclass(frozen=True)
class ArraySpec:
    """One array of an observation.

    Attributes:
        dtype: The type that it is stored in.
        categories: For discrete observations, how many values each element can take.
        start: For discrete observations, each element's first value.
        scale: The factor that brings bytes, or an image, to a size of about 1.
        frames: How many consecutive frames are stacked along the first axis.
        pixel_axis: The axis of an image's rows, which its columns follow. By default, found from the shape.
        standardise: When running statistics standardise it: never, with `normalise_obs`, or also by default.
        centre, radius: Of each element's bounds, where those are far from zero or from unit scale.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    categories: tuple[int, ...] = ()
    start: tuple[int, ...] = ()
    scale: float = 1.0
    frames: int = 1
    pixel_axis: int | None = None
    standardise: Literal["never", "if_asked", "by_default"] | None = None
    centre: tuple[float, ...] = ()
    radius: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.pixel_axis is None:
            object.__setattr__(
                self, "pixel_axis", NOT_AN_IMAGE if self.categories else _pixel_axis(self.shape)
            )
        if self.standardise is None:
            is_vector = self.dtype.startswith("float") and not self.is_image
            object.__setattr__(self, "standardise", "if_asked" if is_vector else "never")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.pixel_axis != NOT_AN_IMAGE


def _pixel_axis(shape: tuple[int, ...]) -> int:
    """Of two neighbouring axes that are long enough: equal ones, or else those that leave fewest channels."""
    pairs = {axis: shape[axis : axis + 2] for axis in range(len(shape) - 1)}
    return max(
        (axis for axis, sides in pairs.items() if min(sides) >= SMALLEST_IMAGE),
        key=lambda axis: (pairs[axis][0] == pairs[axis][1], math.prod(pairs[axis]), axis),
        default=NOT_AN_IMAGE,
    )


ObsSpec = ArraySpec | dict[str, "ObsSpec"]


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

    def uniform(self, count: int, device: torch.device) -> Tensor:
        return 2 * torch.rand(count, self.size, device=device) - 1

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

    def uniform(self, count: int, device: torch.device) -> Tensor:
        choices = [torch.randint(options, (count,), device=device) for options in self.counts]
        return torch.stack(choices, dim=1) if self.shape else choices[0]

    def layout(self, float_type: str) -> tuple[tuple[int, ...], str]:
        return ((len(self.counts),) if self.shape else ()), "int64"

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """Always a copy, since an env may change the array that it is given."""
        shifted = action + self.start if any(self.start) else action
        return shifted.astype(self.dtype).reshape(-1, *self.shape)


@dataclass(frozen=True)
class MaskSpec:
    """How an env marks its legal actions.

    Attributes:
        size: The number of flags: one for each option of each choice, or one for each binary choice.
        beside_obs: It comes in `info` or from `action_masks()`, and not as a part of the observation.
        ternary: Binary choices are marked as in Gymnasium: 0 is off, 1 is on and 2 is free.
    """

    size: int
    beside_obs: bool = False
    ternary: bool = False


@dataclass(frozen=True)
class EnvSpec:
    """`obs` describes the observations, as networks see them.

    Attributes:
        shared: The parts of `obs` that were added to an agent's own, for a team's central critic.
    """

    obs: ObsSpec
    action: BoxActions | DiscreteActions
    mask: MaskSpec | None = None
    shared: tuple[str, ...] = ()

    @property
    def groups(self) -> dict[str, EnvSpec]:
        return {SOLO: self}

    @property
    def has_mask_beside_obs(self) -> bool:
        return self.mask is not None and self.mask.beside_obs

    @cached_property
    def stored_obs(self) -> ObsSpec:
        """Observations as batches hold them: with the mask, wherever the env gave that."""
        if self.mask is None or not self.mask.beside_obs:
            return self.obs
        return {OBS: self.obs, ACTION_MASK: ArraySpec((self.mask.size,), "uint8")}

    def agents_in(self, group: str) -> int:
        return 1

    def with_arrays(self, change: Callable[[ArraySpec], ArraySpec]) -> EnvSpec:
        return replace(self, obs=map_leaves(change, self.obs))

    def with_parts(self, keys: Sequence[str]) -> EnvSpec:
        """With only these parts of a Dict observation, and its action mask."""
        assert isinstance(self.obs, dict)
        obs = {key: part for key, part in self.obs.items() if key in (*keys, ACTION_MASK)}
        return replace(self, obs=obs, shared=tuple(key for key in self.shared if key in keys))

    def fits(self, other: EnvSpec) -> bool:
        """Whether a policy for one of the two can act in the other."""
        return other.action == self.action and self._shapes() == other._shapes()

    def legal_actions(self, obs: Any) -> Tensor:
        """`[batch, options]`, or `[batch, choices, options]`. A choice with no legal option is left free."""
        assert self.mask is not None and isinstance(self.action, DiscreteActions)
        flags, counts = obs[ACTION_MASK], self.action.counts
        if isinstance(flags, dict):  # a Tuple, with a part for each choice
            flags = torch.cat([flags[key] for key in sorted(flags, key=int)], dim=-1)
        flags = flags.reshape(-1, self.mask.size)
        if self.mask.size < sum(counts):
            may_be_off = flags != 1 if self.mask.ternary else torch.ones_like(flags, dtype=torch.bool)
            flags = torch.stack([may_be_off, flags != 0], dim=-1).flatten(1)
        widths = counts if flags.shape[1] == sum(counts) else (max(counts),) * len(counts)
        choices = []
        for own, count in zip(flags.split(list(widths), dim=1), counts, strict=True):
            legal = own[:, :count] != 0
            legal = legal | ~legal.any(dim=1, keepdim=True)
            choices.append(torch.cat([legal, legal.new_zeros(legal.shape[0], max(counts) - count)], dim=1))
        return torch.stack(choices, dim=1) if self.action.shape else choices[0]

    def random_actions(self, obs: Obs) -> Tensor:
        """One for each observation, uniform among the legal ones."""
        first = leaves(obs)[0]
        if self.mask is None:
            return self.action.uniform(len(first), first.device)
        legal = self.legal_actions(obs)
        return torch.where(legal, torch.rand(legal.shape, device=first.device), -1.0).argmax(dim=-1)

    def zeros(self, *rows: int, device: torch.device) -> Obs:
        """Room for so many stored observations."""
        return map_leaves(lambda leaf: zeros((*rows, *leaf.shape), leaf.dtype, device), self.stored_obs)

    @property
    def obs_bytes(self) -> int:
        return sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves(self.stored_obs))

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    def _shapes(self) -> Any:
        return map_leaves(lambda leaf: (leaf.shape, leaf.categories), self.obs)


@dataclass(frozen=True)
class TeamSpec:
    """An env with several agents. Those of one group have the same spec, and share what they learn."""

    groups: dict[str, EnvSpec]
    agents: dict[str, tuple[str, ...]]

    def agents_in(self, group: str) -> int:
        return len(self.agents[group])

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
    mask = plain["mask"] and MaskSpec(**plain["mask"])
    return EnvSpec(obs_spec(plain["obs"]), action_type(**plain["action"]), mask, plain.get("shared", ()))
