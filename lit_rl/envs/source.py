"""Finds an env by its id and builds the adapter that fits."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import gymnasium

from lit_rl.core import Envs
from lit_rl.envs.envpool_envs import EnvpoolEnvs
from lit_rl.envs.gymnasium_envs import GymnasiumEnvs
from lit_rl.envs.worker_envs import WorkerEnvs
from lit_rl.errors import SetupError, suggestion

Backend = Literal["auto", "envpool", "gymnasium"]


@dataclass(frozen=True)
class EnvSource:
    """All that is needed to build a task again, as plain data."""

    env_id: str
    backend: Backend = "auto"
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    episodic_life: bool = False

    def choose_backend(self, count: int, workers: int = 0) -> Backend:
        """envpool for several envs; Gymnasium for one, where handing over to a thread only costs time."""
        if self.backend != "auto":
            return self.backend
        in_gymnasium = _gymnasium_can_make(self.env_id)
        # The two libraries name their arguments differently, and a user's own env may shadow a stock id.
        if in_gymnasium and (count == 1 or workers or self.env_kwargs or not _is_stock(self.env_id)):
            return "gymnasium"
        return "envpool" if self.env_id in _envpool_ids() else "gymnasium"

    def make(self, count: int, float_type: str = "float32", threads: int = 1, workers: int = 0) -> Envs:
        if self.choose_backend(count, workers) == "gymnasium":
            make = partial(
                GymnasiumEnvs, self._make_one, float_type=float_type, episodic_life=self.episodic_life
            )
            return WorkerEnvs(make, count, workers) if workers else make(count)
        if self.env_id not in _envpool_ids():
            raise SetupError(f"envpool has no env {self.env_id!r}.{suggestion(self.env_id, _envpool_ids())}")
        if workers:
            raise SetupError("num_workers is for Gymnasium envs; envpool runs its own threads.")
        return EnvpoolEnvs(self.env_id, self.env_kwargs, count, float_type, threads, self.episodic_life)

    def _make_one(self) -> gymnasium.Env:
        try:
            with _without_model_warnings(self.env_id):
                return gymnasium.make(self.env_id, disable_env_checker=True, **self.env_kwargs)
        except gymnasium.error.UnregisteredEnv:
            known = [*gymnasium.registry, *(_envpool_ids() if self.backend == "auto" else [])]
            raise SetupError(f"There is no env {self.env_id!r}.{suggestion(self.env_id, known)}") from None
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise SetupError(f"Cannot make the env {self.env_id!r}: {error}") from error


@contextmanager
def _without_model_warnings(env_id: str) -> Iterator[None]:
    """MuJoCo warns of old syntax in Gymnasium's own model files, and leaves a log in the working folder."""
    if not (_entry_point(env_id).startswith("gymnasium.envs.mujoco") and _gymnasium_can_make(env_id)):
        yield
        return
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _envpool_ids() -> list[str]:
    import envpool

    return envpool.list_all_envs()


def _entry_point(env_id: str) -> str:
    return str(gymnasium.registry[env_id].entry_point) if env_id in gymnasium.registry else ""


def _is_stock(env_id: str) -> bool:
    return _entry_point(env_id).startswith("gymnasium.envs.")


def _gymnasium_can_make(env_id: str) -> bool:
    """Gymnasium lists tasks whose simulator is not installed, and retired ones that only raise an error."""
    entry_point = _entry_point(env_id)
    for package, simulator in (("mujoco", "mujoco"), ("box2d", "Box2D")):
        if entry_point.startswith(f"gymnasium.envs.{package}"):
            return importlib.util.find_spec(simulator) is not None
    return ":" in env_id or (bool(entry_point) and "_raise_" not in entry_point)
