"""Finds an env by its id and builds the adapter that fits."""

import re
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import gymnasium
import psutil
import torch

from lit_rl.core import Envs, EnvSpec, TeamSpec, TensorEnvs
from lit_rl.core.descriptions import describe, is_stock
from lit_rl.core.memory import require_room
from lit_rl.core.nests import CPU
from lit_rl.core.random_state import separate_random_state
from lit_rl.envs.adapters import atari
from lit_rl.envs.adapters.batched_teams import BatchedTeamEnvs
from lit_rl.envs.adapters.envpool_envs import EnvpoolEnvs, is_tiny
from lit_rl.envs.adapters.goals import Hindsight
from lit_rl.envs.adapters.gymnasium_envs import GymnasiumEnvs
from lit_rl.envs.adapters.on_host import OnHost
from lit_rl.envs.adapters.pettingzoo_envs import PettingZooEnvs
from lit_rl.envs.adapters.pettingzoo_games import all_at_once, find_game
from lit_rl.envs.adapters.vector_envs import VectorEnvs
from lit_rl.envs.batched import batched_backend, make_torch_envs, make_vector_env
from lit_rl.envs.factories import PREFIX, Factory, lost_factory_error
from lit_rl.envs.opponents import Fixed, Schedule
from lit_rl.envs.registries import envpool_ids, gymnasium_can_make, is_gymnasiums_own
from lit_rl.envs.single import make_one
from lit_rl.envs.user_classes import WrapperSetting
from lit_rl.envs.workers.worker_envs import WorkerEnvs
from lit_rl.errors import SetupError, notices, suggestion

Backend = Literal["auto", "envpool", "gymnasium", "pettingzoo", "tensor", "vector"]

NOT_DESCRIBED = ("spec", "factory", "hindsight")
WORKER_BACKENDS = ("gymnasium", "pettingzoo")
LARGE_POOL = 64

SAMPLE_OF_ENVS = 64  # from which the memory of far more is estimated


@dataclass(frozen=True)
class EnvSource:
    """All that is needed to build a task again, as plain data.

    Attributes:
        format: That of the run's first checkpoints. Under 1, ale-py's frames are raw and `info` has no masks.
        spec: The run's own, once it has one. Otherwise it is found from the env.
        shared: The parts that a team's networks ask for beside each agent's own observation.
        together: Agents that act at the same time are stepped at once, not one by one.
        rivals: Whom a team of two is evaluated against, in the place of itself.
        factory: Makes the env, if `env_id` only stands for it.
        hindsight: Episodes bring other goals for their steps.
    """

    env_id: str
    backend: Backend = "auto"
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    episodic_life: bool = False
    wrappers: list[WrapperSetting] = field(default_factory=list)
    opponents: Schedule | None = None
    agent_groups: dict[str, list[str]] | None = None
    format: int = 2
    spec: Any = None
    shared: list[str] = field(default_factory=list)
    together: bool = False
    rivals: list[str] = field(default_factory=list)
    factory: Factory | None = None
    hindsight: Hindsight | None = None

    def description(self) -> dict[str, Any]:
        return describe({name: value for name, value in vars(self).items() if name not in NOT_DESCRIBED})

    def for_play(self, spec: EnvSpec | TeamSpec) -> EnvSource:
        """Envs that give a policy of this acting spec what it needs, and no more."""
        return replace(self, spec=spec, hindsight=None)

    @property
    def is_lost(self) -> bool:
        return self.factory is None and self.env_id.startswith(PREFIX)

    @property
    def is_stock(self) -> bool:
        return is_gymnasiums_own(self.env_id) and not self.wrappers

    @property
    def can_be_in_workers(self) -> bool:
        return self.backend in WORKER_BACKENDS

    @property
    def is_old_gym(self) -> bool:
        """Such a game often drives a program of its own, on a fixed port."""
        return re.search(r"\b(OldGym|GymV21Environment)-v0$", self.env_id) is not None

    @property
    def runs_no_users_code(self) -> bool:
        return self.is_stock and is_stock(self.opponents)

    @property
    def variants(self) -> list[str]:
        """The names that the episodes of this task go by."""
        return [str(name) for name in self.opponents.opponents] if self.opponents else []

    def review_budget(self, total_steps: int) -> None:
        if (change := self.opponents and self.opponents.last_change) and change >= total_steps:
            notices.warning(f"The budget ends before the opponents switch, at env step {change:,}.")

    def steps_in_halves(self, count: int) -> bool:
        """Whether a rollout is best played by two pools in turn, so that no thread waits for the policy."""
        is_large = self.backend == "envpool" and count >= LARGE_POOL and count % 2 == 0
        return is_large and not is_tiny(self.env_id)

    def choose_backend(self, count: int, workers: int = 0) -> Backend:
        """envpool for several envs; Gymnasium for one, where handing over to a thread only costs time."""
        if self.is_lost:
            raise lost_factory_error(self.env_id)
        if self.factory is not None:
            return self.factory.backend(self.env_kwargs) if self.backend == "auto" else self.backend
        if self.backend in ("envpool", "pettingzoo"):
            return self.backend
        atari.register_games(self.env_id)
        if self.backend == "auto" and self.env_id not in gymnasium.registry and find_game(self.env_id):
            return "pettingzoo"
        if (only := batched_backend(self.env_id)) or self.backend != "auto":
            return only or self.backend
        if self.wrappers or self.opponents or self.hindsight or re.search(r"\.\w+$", self.env_id):
            return "gymnasium"
        in_gymnasium = gymnasium_can_make(self.env_id)
        # The two libraries name their arguments differently, and a user's own env may shadow a stock id.
        if in_gymnasium and (count == 1 or workers or self.env_kwargs or not is_gymnasiums_own(self.env_id)):
            return "gymnasium"
        return "envpool" if self.env_id in envpool_ids() else "gymnasium"

    def against_each_opponent(self) -> list[EnvSource]:
        if self.opponents is None:
            return [self]
        return [replace(self, opponents=Fixed(name)) for name in self.opponents.opponents]

    def make(
        self,
        count: int,
        float_type: str = "float32",
        threads: int = 1,
        workers: int = 0,
        first: int = 0,
        pace: int = 1,
        seeds: list[int] | None = None,
    ) -> Envs:
        """Envs numbered from `first`, each of whose steps stands for `pace` env steps of the whole run.

        `seeds` has, by env number, the state of the global generators while that env is built.
        """
        backend = self.choose_backend(count, workers)
        self._refuse_unused_settings(backend, workers)
        if backend in ("tensor", "vector"):
            envs = self._make_batched(backend, count, float_type, seeds[first] if seeds else 0, CPU)
            return envs if isinstance(envs, BatchedTeamEnvs) else OnHost(envs, first)
        if backend == "envpool":
            if self.env_id not in envpool_ids():
                known = envpool_ids()
                raise SetupError(f"envpool has no env {self.env_id!r}.{suggestion(self.env_id, known)}")
            return EnvpoolEnvs(
                self.env_id, self.env_kwargs, count, float_type, threads, self.episodic_life, first, self.spec
            )

        def make_share(count: int, first: int) -> Envs:
            envs = []
            for number in range(first, first + count):
                with separate_random_state(seeds[number]) if seeds and self.format > 1 else nullcontext():
                    envs.append(make_one(self, backend))
            if backend == "pettingzoo":
                envs = list(map(all_at_once, envs)) if self.together else envs
                return PettingZooEnvs(envs, float_type, self.spec, self.agent_groups, first, self.shared)
            settings = self.episodic_life, self.opponents, first, pace
            return GymnasiumEnvs(envs, float_type, self.spec, *settings, self.format == 1, self.hindsight)

        return WorkerEnvs(make_share, count, workers) if workers else make_share(count, first)

    def make_on_tensors(
        self, count: int, float_type: str, device: torch.device, workers: int, seed: int
    ) -> Envs | TensorEnvs | None:
        """For an env that steps a batch itself. One that turns out to be on arrays is given as host envs."""
        if (backend := self.choose_backend(count, workers)) not in ("tensor", "vector"):
            return None
        self._refuse_unused_settings(backend, workers)
        envs = self._make_batched(backend, count, float_type, seed, device)
        return OnHost(envs) if isinstance(envs, VectorEnvs) and not envs.takes_tensors else envs

    def require_room(self, count: int, ranks_on_node: int) -> None:
        """Refuses more envs than the memory holds, going by what a few take."""
        if count < 16 * SAMPLE_OF_ENVS or self.backend in ("tensor", "vector"):  # a second may not open
            return
        before = psutil.Process().memory_info().rss
        with closing(self.make(SAMPLE_OF_ENVS)) as envs:
            envs.reset(list(range(SAMPLE_OF_ENVS)))
            each = (psutil.Process().memory_info().rss - before) / SAMPLE_OF_ENVS
        require_room(count * each, f"Making {count:,} envs", "num_envs", ranks_on_node)

    def _refuse_unused_settings(self, backend: Backend, workers: int) -> None:
        unused = {
            "num_workers": workers and backend not in WORKER_BACKENDS,
            "wrappers": self.wrappers and backend in ("envpool", "tensor"),
            "episodic_life": self.episodic_life and backend in ("tensor", "vector"),
            "opponents": self.opponents and backend != "gymnasium",
            "hindsight": self.hindsight and backend != "gymnasium",
            "agent_groups": self.agent_groups and backend not in ("pettingzoo", "vector"),
        }
        for name, is_unused in unused.items():
            if is_unused:
                raise SetupError(f"{name} cannot be used with {self.env_id}, whose backend is {backend}.")

    def _make_batched(
        self, backend: Backend, count: int, float_type: str, seed: int, device: torch.device
    ) -> TensorEnvs | BatchedTeamEnvs:
        with separate_random_state(seed):
            if backend == "tensor":
                return make_torch_envs(
                    self.env_id, self.env_kwargs, count, float_type, device, self.spec, self.factory
                )
            env = make_vector_env(self.env_id, self.env_kwargs, self.wrappers, count, self.factory)
            if hasattr(env, "possible_agents"):
                return BatchedTeamEnvs(env, count, float_type, self.spec, self.agent_groups, self.shared)
            if self.agent_groups:
                raise SetupError(f"agent_groups cannot be used with {self.env_id}, which has a single agent.")
            return VectorEnvs(env, count, float_type, self.spec)
