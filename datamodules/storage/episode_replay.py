"""A replay of whole episodes, with the rule that evicts them and the learner that embeds them."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from lit_rl.core import SOLO, EnvSpec, Learner, Resources, SavedState, Seeds, TeamSpec, Trajectories
from lit_rl.core.nests import to_device
from lit_rl.datamodules.storage.episode_buffer import EpisodeBuffer
from lit_rl.datamodules.storage.eviction import Eviction, Fifo
from lit_rl.datamodules.storage.latents import embed, opponent_metrics
from lit_rl.datamodules.storage.priorities import Prioritised
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.errors import SetupError


class EpisodeReplay(Replay):
    """`opponents` names those whose shares of the replay are logged."""

    buffers: dict[str, EpisodeBuffer]  # type: ignore[assignment]

    def __init__(
        self,
        eviction: Eviction | None,
        opponents: list[str],
        spec: EnvSpec | TeamSpec,
        capacity: int,
        prioritised: Prioritised | None,
        learner: Learner,
        resources: Resources,
    ) -> None:
        super().__init__(EpisodeBuffer, spec, capacity, prioritised, learner, resources)
        self.eviction, self.opponents, self.encoder = eviction or Fifo(), opponents, learner.episode_learner
        if self.eviction.uses_cpc and self.encoder is None:
            raise SetupError(
                f"{type(eviction).__name__} eviction needs SAC's `cpc`, or else `uses_cpc: false`."
            )

    def allocate(self, envs: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        super().allocate(envs, seed)

    def new_buffer(self, spec: EnvSpec, slots: int, seed: int) -> EpisodeBuffer:
        settings = spec, self.capacity, slots, self.uploads, self.resources.float_type, self.prioritised
        return EpisodeBuffer(*settings, victims=self._victims, random=self.random)

    def episodes_due(self, stored_steps: int, envs: int) -> Iterator[Trajectories]:
        if self.encoder is not None and stored_steps % math.ceil(self.encoder.update_every / envs) == 0:
            buffer = self.buffers[SOLO]
            episodes = buffer.some_episodes(self.random, self.encoder.batch_size)
            if self.learner.ranks.all(len(episodes) > 1):
                obs, length = buffer.trajectories(episodes)
                yield Trajectories(to_device(obs, self.resources.device), length)

    def metrics(self, seeds: Seeds) -> dict[str, float]:
        if not self.opponents:
            return {}
        random = np.random.default_rng(seeds.draw("diagnostics", env_steps=self.learner.clock.env_steps)[0])
        return opponent_metrics(
            self.buffers[SOLO], self.opponents, self.encoder, self.resources.device, random
        )

    def state_dict(self) -> SavedState:
        return super().state_dict() | {"random": self.random.bit_generator.state}

    def load_state_dict(self, state: SavedState, episodes_go_on: bool) -> None:
        super().load_state_dict(state, episodes_go_on)
        if not state.get("is_reseeded"):
            self.random.bit_generator.state = state["random"]

    def _victims(self, buffer: EpisodeBuffer) -> list[list[int]]:
        encoder = self.encoder if self.eviction.uses_cpc else None
        return self.eviction.victims(
            buffer.episodes, partial(embed, buffer, encoder, self.resources.device), self.random
        )
