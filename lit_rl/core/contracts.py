"""The protocols through which datamodules and algorithms meet without importing each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from lit_rl.core.batches import Decision, Metrics, PolicyState, Trajectories, Transitions
from lit_rl.core.clock import Clock
from lit_rl.core.cycle import Unit
from lit_rl.core.nests import Obs, SavedState
from lit_rl.core.seeds import Seeds
from lit_rl.core.spec import EnvSpec, TeamSpec
from lit_rl.core.steps import EpisodeTotals


@dataclass(frozen=True)
class Resources:
    """What one rank has to work with."""

    device: torch.device
    float_type: str = "float32"
    cores: int = 1
    world_size: int = 1
    ranks_on_node: int = 1


class Collectives(Protocol):
    @property
    def rank(self) -> int: ...

    def all(self, flag: bool) -> bool:
        """Whether something is true on every rank."""

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order."""


class BatchSource(Protocol):
    """Draws from a replay.

    Attributes:
        is_traceable: The replay lies on the learner's device, so drawing compiles with the update.
        td_errors: Where an update leaves its batch's errors, if the replay samples by them.
    """

    batch_size: int
    is_traceable: bool
    td_errors: Tensor | None

    @property
    def layout(self) -> tuple[int, ...]:
        """Changes when the replay replaces a tensor, which a graph would go on reading."""

    def sample(self) -> Transitions: ...

    def update_priorities(self) -> None: ...


class EpisodeLearner(Protocol):
    """An auxiliary learner, which takes `batch_size` whole episodes every `update_every` steps of a rank."""

    batch_size: int
    update_every: int

    def learn(self, episodes: Trajectories) -> Metrics: ...

    def embed(self, episodes: Trajectories) -> list[Tensor]:
        """Each episode's `[time, feature]` latents."""


class ActingPolicy(Protocol):
    def initial_state(self, count: int) -> PolicyState: ...

    def decide(self, obs: Obs, state: PolicyState) -> Decision: ...

    def __call__(self, obs: Obs) -> object: ...


class Learner(Protocol):
    """What a datamodule may use of its algorithm."""

    clock: Clock
    discount: float

    @property
    def ranks(self) -> Collectives: ...

    @property
    def groups(self) -> Mapping[str, Learner]:
        """Who learns for each group of agents. With a single agent, this one."""

    @property
    def episode_learner(self) -> EpisodeLearner | None: ...

    @property
    def normalises_obs(self) -> bool: ...

    @property
    def parts_seen(self) -> list[str]:
        """The parts of an observation that its networks ask for by name."""

    def acting_policy(self) -> ActingPolicy:
        """The policy, with its schedules up to date."""

    def explore(self, obs: Obs, state: PolicyState) -> Decision: ...

    def observe(self, obs: Obs) -> None:
        """Shows the normaliser a block of observations."""

    def start_cycle(self) -> None: ...

    def update_unit(self, source: BatchSource, is_counted: bool) -> Unit:
        """One update on a batch from `source`."""

    def run_units(self, units: Sequence[Unit]) -> list[object]:
        """Calls them in order, compiled where that pays, and returns what each returned."""


@runtime_checkable
class Experience(Protocol):
    """What an algorithm needs from its datamodule."""

    batch_type: type

    @property
    def spec(self) -> EnvSpec | TeamSpec: ...

    @property
    def is_stock(self) -> bool:
        """None of the user's code runs in it."""

    def take_up(self, run: SavedState, seeds: Seeds | None = None) -> bool:
        """Goes on with a saved run's env as that run made it. Returns whether this is the same task."""

    def open(self, learner: Learner, resources: Resources, seeds: Seeds) -> EnvSpec | TeamSpec:
        """Sets the clock's budget and returns the env's spec, from which the networks are then built."""

    def start(self, rank_state: SavedState | None) -> None: ...

    def take_episodes(self) -> EpisodeTotals:
        """Of the episodes that have ended since the last call."""

    def take_metrics(self) -> dict[str, float]:
        """What this rank's data has to report on the cycle."""

    def rank_state(self, with_envs: bool = True) -> SavedState:
        """What this rank needs in order to go on. After a failure in mid-cycle, the envs are left out."""

    def describe_env(self) -> SavedState: ...

    def describe_task(self) -> str: ...
