"""What all datamodules share: making envs, counting their steps, and restoring them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule

from lit_rl.core import Arrivals, Clock, Count, Cycle, Envs, Episode, Link, Resources, whole
from lit_rl.core.batches import to_tensors
from lit_rl.core.descriptions import describe
from lit_rl.datamodules.player import Played, Player
from lit_rl.envs import Backend, EnvSource
from lit_rl.envs.opponents import Schedule
from lit_rl.envs.user_classes import WrapperSetting
from lit_rl.errors import SetupError, notices


class EnvDataModule(LightningDataModule):
    """Plays envs with the algorithm's policy. A subclass turns the steps into cycles of batches.

    Args:
        env_id: A Gymnasium, envpool or PettingZoo id, an env's class as `module.Class`, or a PettingZoo
            module. `module:Env-v0` imports the module first.
        total_steps: The budget, in env steps over all ranks.
        num_envs: The envs on each rank.
        backend: `auto` prefers envpool for several envs, and Gymnasium for one.
        env_kwargs: Passed to the env when it is made.
        wrappers: Applied in order. Each is a class path, or a dict of `class_path` and `init_args`.
        opponents: For an env that takes its opponent at reset, the schedule that chooses it.
        agent_groups: For a PettingZoo env, the agents of each group. By default they are grouped by name.
        num_workers: The processes among which envs, other than envpool's, are shared out; 0 uses this one.
        episodic_life: Losing a life ends the episode for learning. Scores stay whole games.
        clip_rewards: Learn from each reward's sign. Scores stay raw.
        check_env: Try your own env for one step before training. Turn off for a real robot.
        restore_episodes: On resuming, play unfinished episodes' actions again. Turn off for a real robot.
    """

    batch_type: type

    def __init__(
        self,
        env_id: str,
        total_steps: Count = 100_000,
        num_envs: int = 1,
        backend: Backend = "auto",
        env_kwargs: dict[str, Any] | None = None,
        wrappers: list[WrapperSetting] | None = None,
        opponents: Schedule | None = None,
        agent_groups: dict[str, list[str]] | None = None,
        num_workers: int = 0,
        episodic_life: bool = False,
        clip_rewards: bool = False,
        check_env: bool = True,
        restore_episodes: bool = True,
    ) -> None:
        super().__init__()
        self.source = EnvSource(
            env_id, backend, env_kwargs or {}, episodic_life, wrappers or [], opponents, agent_groups
        )
        self.total_steps = whole("total_steps", total_steps)
        self.num_envs = whole("num_envs", num_envs)
        self.num_workers = whole("num_workers", num_workers, minimum=0)
        self.clip_rewards, self.check_env, self.restore_episodes = clip_rewards, check_env, restore_episodes
        self.player: Any = None
        self.envs_in_all = self.num_envs

    def cycle(self) -> Cycle:
        raise NotImplementedError

    def most_cycles(self) -> int:
        """An upper bound on the cycles in the whole run."""
        raise NotImplementedError

    def open(self, resources: Resources, clock: Clock) -> Any:
        self.resources, self.clock = resources, clock
        self.stride = self.num_envs * resources.world_size  # the env steps in one step of the envs
        if self.total_steps < self.stride:
            raise SetupError(
                f"total_steps is {self.total_steps}, too few for one step of {self.stride} envs."
            )
        clock.total_steps = self.total_steps // self.stride * self.stride
        self.teardown("fit")
        # Settled once, so that evaluation plays the same implementation of the task.
        self.source = replace(
            self.source, backend=self.source.choose_backend(self.num_envs, self.num_workers)
        )
        self.player = Player(envs := self.make_envs())
        if self.check_env and not self.source.is_stock:
            envs.check()
        self.spec = envs.spec
        return self.spec

    def make_envs(self) -> Envs:
        float_type, cores = self.resources.float_type, self.resources.cores
        return self.source.make(self.num_envs, float_type, cores, self.num_workers, pace=self.stride)

    def start(self, link: Link, rank_state: dict[str, Any] | None) -> None:
        self.link = link
        self.episodes: list[Episode] = []
        if rank_state is not None and rank_state["envs"] != self.envs_in_all:
            raise SetupError(
                f"The checkpoint was written with {rank_state['envs']} envs a rank, not {self.envs_in_all}."
            )
        cause = None
        if not self.restore_episodes:
            cause = "restore_episodes is off"
        elif self.source.backend == "envpool":
            cause = "envpool cannot restore an env"
        elif rank_state and rank_state["player"] is None:
            cause = "the envs were closed before the checkpoint was saved"
        saved = rank_state["player"] if rank_state and not cause else None
        seeds = link.seeds.draw("envs", self.envs_in_all, self.clock.env_steps)
        cause = self.player.start(seeds, self.clock.env_steps, saved) or cause
        self.restored = rank_state is not None and cause is None
        if rank_state is not None and not link.agree(self.restored) and link.seeds.rank == 0:
            notices.warning(f"Episodes restart: {cause or 'another rank could not restore its envs'}.")

    def count(self, played: Played) -> list[Arrivals]:
        """Puts a step on the clock, and gives its transitions as they are to be learned from."""
        self.episodes += played.episodes
        self.clock.env_steps += self.stride
        if self.clip_rewards:
            return [each._replace(reward=np.sign(each.reward)) for each in played.arrivals]
        return played.arrivals

    def to_tensors(self, arrays: Any) -> Any:
        return to_tensors(arrays, self.resources.device)

    def take_episodes(self) -> list[Episode]:
        episodes, self.episodes = self.episodes, []
        return episodes

    def take_metrics(self) -> dict[str, float]:
        return {}

    def rank_state(self) -> dict[str, Any]:
        # The envs are gone if the run is saved after `fit` has returned.
        return {"envs": self.envs_in_all, "player": self.player and self.player.state()}

    def describe_env(self) -> dict[str, Any]:
        return describe(vars(self.source))

    def train_dataloader(self) -> "Cycles":
        return Cycles(self)

    def teardown(self, stage: str) -> None:
        if self.player is not None:
            self.player.close()
            self.player = None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")


class Cycles:
    """The loader. Without `__len__`, Lightning would read one batch ahead of training."""

    def __init__(self, data: EnvDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.most_cycles()

    def __iter__(self) -> Iterator[Cycle]:
        while not self.data.clock.finished:
            yield self.data.cycle()

    # The clock holds our position. Lightning warns on resuming unless these exist.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
