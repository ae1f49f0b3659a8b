"""What all datamodules share: playing envs, counting their steps, and restoring them."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import optree
import torch
from lightning.pytorch import LightningDataModule

from lit_rl.core import Clock, Count, Cycle, Envs, EnvSpec, Episode, Link, Resources, Step, whole
from lit_rl.core.batches import to_tensors
from lit_rl.core.descriptions import describe
from lit_rl.envs import Backend, EnvSource
from lit_rl.errors import SetupError, notices


class EnvDataModule(LightningDataModule):
    """Plays envs with the algorithm's policy. A subclass turns the steps into cycles of batches.

    Args:
        env_id: A Gymnasium or envpool id. `module:Env-v0` imports the module first.
        total_steps: The budget, in env steps over all ranks.
        num_envs: The envs on each rank.
        backend: `auto` prefers envpool for several envs, and Gymnasium for one.
        env_kwargs: Passed to `gymnasium.make` or `envpool.make`.
        num_workers: The processes among which Gymnasium envs are shared out; 0 steps them in this one.
        episodic_life: Losing a life ends the episode for learning. Scores stay whole games.
        clip_rewards: Learn from each reward's sign. Scores stay raw.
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
        num_workers: int = 0,
        episodic_life: bool = False,
        clip_rewards: bool = False,
        restore_episodes: bool = True,
    ) -> None:
        super().__init__()
        self.source = EnvSource(env_id, backend, env_kwargs or {}, episodic_life)
        self.total_steps = whole("total_steps", total_steps)
        self.num_envs = whole("num_envs", num_envs)
        self.num_workers = whole("num_workers", num_workers, minimum=0)
        self.clip_rewards, self.restore_episodes = clip_rewards, restore_episodes
        self.envs: Envs | None = None

    def cycle(self) -> Cycle:
        raise NotImplementedError

    def most_cycles(self) -> int:
        """An upper bound on the cycles in the whole run."""
        raise NotImplementedError

    def open(self, resources: Resources, clock: Clock) -> EnvSpec:
        self.resources, self.clock = resources, clock
        self.stride = (
            self.num_envs * resources.world_size
        )  # env steps, over all ranks, in one step of the envs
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
        self.envs = self.source.make(self.num_envs, resources.float_type, resources.cores, self.num_workers)
        self.spec = self.envs.spec
        return self.spec

    def start(self, link: Link, rank_state: dict[str, Any] | None) -> None:
        assert self.envs is not None
        self.link = link
        self.episodes: list[Episode] = []
        if rank_state is not None and rank_state["num_envs"] != self.num_envs:
            raise SetupError(
                f"The checkpoint was written with num_envs {rank_state['num_envs']}, not {self.num_envs}."
            )
        self.restored = rank_state is not None and self._restore_envs(rank_state)
        if not self.restored:
            self.obs = self.envs.reset(link.seeds.draw("envs", self.num_envs, self.clock.env_steps))

    def step(self, action: np.ndarray) -> Step:
        assert self.envs is not None
        step = self.envs.step(action)
        self.obs = step.obs
        self.episodes += step.episodes
        self.clock.env_steps += self.stride
        return step._replace(reward=np.sign(step.reward)) if self.clip_rewards else step

    def to_tensors(self, arrays: Any) -> Any:
        return to_tensors(arrays, self.resources.device)

    def take_episodes(self) -> list[Episode]:
        episodes, self.episodes = self.episodes, []
        return episodes

    def rank_state(self) -> dict[str, Any]:
        snapshot = self.envs.snapshot() if self.envs is not None else None
        return {
            "num_envs": self.num_envs,
            "envs": snapshot,
            "obs": optree.tree_map(torch.from_numpy, self.obs),
        }

    def describe_env(self) -> dict[str, Any]:
        return describe(asdict(self.source))

    def train_dataloader(self) -> "Cycles":
        return Cycles(self)

    def teardown(self, stage: str) -> None:
        if self.envs is not None:
            self.envs.close()
            self.envs = None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def _restore_envs(self, saved: dict[str, Any]) -> bool:
        assert self.envs is not None
        cause = None
        if not self.restore_episodes:
            cause = "restore_episodes is off"
        elif self.source.backend == "envpool":
            cause = "envpool cannot restore an env"
        elif saved["envs"] is None:
            cause = "the checkpoint does not hold their actions"
        else:
            self.obs = self.envs.restore(saved["envs"])
            if not all(map(np.array_equal, optree.tree_leaves(self.obs), optree.tree_leaves(saved["obs"]))):
                cause = "the env did not repeat itself when given the same seed and actions"
        if not self.link.agree(cause is None) and self.link.seeds.rank == 0:
            notices.warning(f"Episodes restart: {cause or 'another rank could not restore its envs'}.")
        return cause is None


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
