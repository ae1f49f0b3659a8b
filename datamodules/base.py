"""What all datamodules share: making envs, counting their steps, and restoring them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import optree
from lightning.pytorch import LightningDataModule

from lit_rl.core import (
    Count,
    Cycle,
    Envs,
    EnvSpec,
    EpisodeTotals,
    Learner,
    Resources,
    Rollout,
    SavedState,
    Seeds,
    TeamSpec,
    TensorEnvs,
    Work,
    one_of,
    whole,
)
from lit_rl.core.descriptions import is_stock, loosely
from lit_rl.core.spec import spec_from_plain
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.collectors.self_play import SelfPlay, Snapshots
from lit_rl.datamodules.cycles import Cycles
from lit_rl.envs import Backend, EnvSource
from lit_rl.envs.factories import EnvId, named_env
from lit_rl.envs.opponents import Schedule
from lit_rl.envs.user_classes import WrapperSetting
from lit_rl.errors import SetupError, notices

MOST_ENVS, MOST_PROCESSES = 2**17, 1024
SIMULATORS = {
    "envpool": "envpool",
    "gymnasium": "Gymnasium",
    "pettingzoo": "PettingZoo",
    "vector": "a vector env",
    "tensor": "torch",
}
DEFINES_TASK = ("env_id", "env_kwargs", "wrappers", "episodic_life", "agent_groups")


class EnvDataModule(LightningDataModule):
    """Opens the envs. A subclass joins collectors to a storage, and turns their steps into batches.

    Args:
        env_id: A Gymnasium, envpool or PettingZoo id, an env's class as `module.Class`, or a PettingZoo
            module. `module:Env-v0` imports the module first. From Python, also a function that makes one.
        total_steps: The budget, in env steps over all ranks.
        num_envs: The envs on each rank.
        backend: `auto` prefers envpool for several envs, and Gymnasium for one. `tensor` takes the
            bundled torch version of the task.
        env_kwargs: Passed to the env when it is made.
        wrappers: Applied in order. Each is a class path, or a dict of `class_path` and `init_args`.
        opponents: For an env that takes its opponent at reset, the schedule that chooses it.
        agent_groups: For a PettingZoo env, the agents of each group. By default they are grouped by name.
        num_workers: The processes among which envs, other than envpool's, are shared out; 0 uses this one.
        episodic_life: Losing a life ends the episode for learning. Scores stay whole games.
        clip_rewards: Learn from each reward's sign. Scores stay raw.
        check_env: Try your own env for one step before training. Turn off for a real robot.
        restore_episodes: On resuming, play unfinished episodes' actions again. Turn off for a real robot.
        self_play: For a team, play some games against snapshots of its own earlier policies.
        share_envs: Evaluation interrupts the training envs and plays in them, instead of opening its own.
            `auto` does so for a game on the old `gym` API.
    """

    batch_type: type

    def __init__(
        self,
        env_id: EnvId,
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
        self_play: SelfPlay | None = None,
        share_envs: Literal["auto"] | bool = "auto",
    ) -> None:
        super().__init__()
        env_id, factory = named_env(env_id)
        self.source = EnvSource(
            env_id,
            backend,
            env_kwargs or {},
            episodic_life,
            wrappers or [],
            opponents,
            agent_groups,
            factory=factory,
        )
        self.self_play = self_play
        one_of("share_envs", share_envs, ("auto", True, False))
        self.shares_envs = self.source.is_old_gym if share_envs == "auto" else share_envs
        self.snapshots: Snapshots | None = None
        self.total_steps = whole("total_steps", total_steps)
        self.num_envs = whole("num_envs", num_envs, maximum=MOST_ENVS)
        self.num_workers = whole("num_workers", num_workers, minimum=0, maximum=MOST_PROCESSES)
        self.clip_rewards, self.check_env, self.restore_episodes = clip_rewards, check_env, restore_episodes
        self.envs: list[Envs | TensorEnvs] = []
        self.collectors: list[Collector] = []
        self.chooses_backend = backend == "auto"
        self.envs_in_all = self.num_envs

    @property
    def spec(self) -> EnvSpec | TeamSpec:
        return self.source.spec

    @property
    def is_stock(self) -> bool:
        return is_stock(self) and self.source.runs_no_users_code

    def make_envs(self) -> list[Envs | TensorEnvs]:
        """One batch of envs for each collector."""
        raise NotImplementedError

    def make_collectors(self) -> list[Collector]:
        """Each with its storage, once the networks have been built."""
        raise NotImplementedError

    def play(self, cycle: Cycle) -> Iterator[Work]:
        raise NotImplementedError

    def take_up(self, run: SavedState, seeds: Seeds | None = None) -> bool:
        saved, own, source = run["env"], self.source.description(), self.source
        is_same = all(loosely(saved.get(name)) == loosely(own[name]) for name in DEFINES_TASK)
        if is_same and self.chooses_backend:
            self.source = replace(self.source, backend=saved["backend"])
        is_same &= self.source.backend == saved["backend"]
        if is_same and saved["format"] == 1:
            self.source = replace(self.source, format=1, spec=spec_from_plain(run["spec"]))
        if seeds is not None and (seeds != self.seeds or self.source.description() != source.description()):
            self.open(self.learner, self.resources, seeds)
        return is_same and saved.get("clip_rewards", self.clip_rewards) == self.clip_rewards

    def open(self, learner: Learner, resources: Resources, seeds: Seeds) -> EnvSpec | TeamSpec:
        self.learner, self.clock, self.resources, self.seeds = learner, learner.clock, resources, seeds
        self.stride = self.num_envs * resources.world_size  # the env steps in one step of the envs
        if self.total_steps < self.stride:
            raise SetupError(
                f"total_steps is {self.total_steps}, too few for one step of {self.stride} envs."
            )
        self.clock.total_steps = self.total_steps // self.stride * self.stride
        self.teardown("fit")
        self.source = self.source_for(learner)
        if self.shares_envs and self.source.backend != "gymnasium":
            raise SetupError(f"share_envs needs the backend gymnasium, not {self.source.backend}.")
        self.source.require_room(self.envs_in_all, resources.ranks_on_node)
        self.envs = self.make_envs()
        if self.check_env and not self.source.is_stock:
            self.envs[0].check()
        self.source = replace(self.source, spec=self.envs[0].spec)
        if self.self_play is not None:
            self.source = replace(self.source, rivals=self._rivals(self.self_play))
        return self.spec

    def source_for(self, learner: Learner) -> EnvSource:
        """Settled once, so that evaluation plays the same implementation of the task."""
        return replace(
            self.source,
            backend=self.source.choose_backend(1 if self.shares_envs else self.num_envs, self.num_workers),
            spec=self.source.spec if self.source.format == 1 else None,
            shared=learner.parts_seen,
            together=self.batch_type is Rollout,
        )

    def _rivals(self, settings: SelfPlay) -> list[str]:
        agents = sum(map(self.spec.agents_in, self.spec.groups))
        if not isinstance(self.spec, TeamSpec) or agents < 2:
            raise SetupError(
                "self_play needs a Team, and an env with several agents, such as a PettingZoo game."
            )
        return list(settings.evaluate_against) if agents == 2 and self.source.backend == "pettingzoo" else []

    def making_seeds(self) -> list[int]:
        """For envs whose constructors draw from the global generators."""
        return self.seeds.draw("making_envs", self.envs_in_all)

    def make_batch(self, count: int, first: int = 0, on_host: bool = False) -> Envs | TensorEnvs:
        source, seeds, workers = self.source, self.making_seeds(), self.num_workers
        float_type, device, cores = self.resources.float_type, self.resources.device, self.resources.cores
        batched = (
            None if on_host else source.make_on_tensors(count, float_type, device, workers, seeds[first])
        )
        return batched or source.make(count, float_type, cores, workers, first, self.stride, seeds)

    def start(self, rank_state: SavedState | None) -> None:
        if rank_state is not None and rank_state["envs"] != self.envs_in_all:
            raise SetupError(
                f"The checkpoint was written with {rank_state['envs']} envs a rank, not {self.envs_in_all}."
            )
        if self.seeds.rank == 0:
            self.source.review_budget(self.clock.total_steps)
        cause = None
        if not self.restore_episodes:
            cause = "restore_episodes is off"
        elif self.source.backend == "envpool":
            cause = "envpool cannot restore an env"
        elif rank_state and rank_state["collectors"] is None:
            cause = "the run had failed or ended when it was saved"
        elif rank_state and rank_state.get("is_reseeded"):
            cause = "the seed is new"
        if self.self_play is not None:
            assert isinstance(self.spec, TeamSpec)
            seed = self.seeds.draw("self_play")[0]
            self.snapshots = Snapshots(self.self_play, self.learner, self.spec, self.num_envs, seed)
        self.collectors = self.make_collectors()
        saved = rank_state["collectors"] if rank_state and not cause else [None] * len(self.collectors)
        seeds = self.seeds.draw("envs", self.envs_in_all, self.clock.env_steps)
        for collector, own in zip(self.collectors, saved, strict=True):
            cause, seeds = collector.start(seeds[: collector.count], own) or cause, seeds[collector.count :]
        self.restored = rank_state is not None and cause is None
        if self.snapshots and rank_state and rank_state.get("snapshots"):
            self.snapshots.load_state_dict(rank_state["snapshots"], games_go_on=self.restored)
        if rank_state is not None and not self.learner.ranks.all(self.restored) and self.seeds.rank == 0:
            notices.warning(f"Episodes restart: {cause or 'another rank could not restore its envs'}.")

    @contextmanager
    def lending_envs(self) -> Iterator[Envs | None]:
        """The training envs, if evaluation is to play in those."""
        if not self.shares_envs:
            yield None
            return
        (collector,) = self.collectors
        (envs := collector.envs_to_lend()).lend()
        yield envs
        collector.take_back(self.seeds.draw("envs", self.envs_in_all, self.clock.env_steps))

    def take_episodes(self) -> EpisodeTotals:
        return EpisodeTotals(*map(sum, zip(*(each.take_episodes() for each in self.collectors), strict=True)))

    def take_metrics(self) -> dict[str, float]:
        """With the means of the numbers in the last `info` of the episodes just taken, over all ranks."""
        infos = [
            own
            for rank in self.learner.ranks.gather([each.infos for each in self.collectors])
            for own in rank
        ]
        means = {}
        for name in dict.fromkeys(name for own in infos for name in own):
            total, count = map(sum, zip(*(own[name] for own in infos if name in own), strict=True))
            means[f"train/info/{name}"] = total / count
        return means | self.collectors[0].take_metrics()

    def rank_state(self, with_envs: bool = True) -> SavedState:
        # The envs are gone if the run is saved after `fit` has returned.
        collectors = [each.state() for each in self.collectors] if with_envs and self.collectors else None
        snapshots = self.snapshots and self.snapshots.state_dict()
        return {"envs": self.envs_in_all, "collectors": collectors, "snapshots": snapshots}

    def describe_env(self) -> SavedState:
        return self.source.description() | {"clip_rewards": self.clip_rewards}

    def describe_task(self) -> str:
        def layout(spec: Any) -> str:
            paths, leaves, _ = optree.tree_flatten_with_path(spec.obs)
            names = [f"{'.'.join(path)} " if path else "" for path in paths]
            return ", ".join(
                f"{name}{leaf.dtype} {leaf.shape}" for name, leaf in zip(names, leaves, strict=True)
            )

        layouts = "; ".join(dict.fromkeys(map(layout, self.spec.groups.values())))
        return f"{self.source.env_id} in {SIMULATORS[self.source.backend]}, observing {layouts}"

    def train_dataloader(self) -> Cycles:
        return Cycles(self.clock, self.play)

    def teardown(self, stage: str) -> None:
        for each in self.collectors or self.envs:
            each.close()
        self.collectors, self.envs = [], []

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")
