"""Chooses the kind of replay that a run's settings call for."""

from dataclasses import dataclass

from lit_rl.core import EnvSpec, Learner, Resources, TeamSpec
from lit_rl.core.descriptions import is_stock
from lit_rl.datamodules.storage.episode_replay import EpisodeReplay
from lit_rl.datamodules.storage.eviction import Eviction
from lit_rl.datamodules.storage.hindsight import HindsightReplay
from lit_rl.datamodules.storage.priorities import Prioritised
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.datamodules.storage.ring_buffer import RingBuffer
from lit_rl.datamodules.storage.tensor_buffer import TensorBuffer
from lit_rl.envs import EnvSource
from lit_rl.envs.adapters.goals import Hindsight
from lit_rl.errors import SetupError


@dataclass(frozen=True)
class ReplayChoice:
    capacity: int
    n_step: int
    prioritised: Prioritised | None
    eviction: Eviction | None
    hindsight: Hindsight | None

    def __post_init__(self) -> None:
        if self.hindsight and (self.n_step > 1 or self.eviction):
            raise SetupError(
                "Hindsight relabels single steps, oldest first out: set n_step to 1, and no eviction."
            )

    @property
    def is_stock(self) -> bool:
        return is_stock(self.eviction)

    def keeps_episodes(self, learner: Learner) -> bool:
        """If so, the envs must give their steps on the host."""
        return bool(self.eviction or learner.episode_learner)

    def replay(self, source: EnvSource, on_tensors: bool, learner: Learner, resources: Resources) -> Replay:
        spec: EnvSpec | TeamSpec = source.spec
        settings = spec, self.capacity, self.prioritised, learner, resources
        if self.hindsight and learner.episode_learner:
            raise SetupError("Hindsight cannot be used together with an auxiliary learner.")
        if self.hindsight:
            return HindsightReplay(self.hindsight, *settings)
        if self.keeps_episodes(learner):
            return EpisodeReplay(self.eviction, source.variants, *settings)
        return Replay(TensorBuffer if on_tensors else RingBuffer, *settings)
