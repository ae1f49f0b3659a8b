"""A Python function that makes an env, in the place of an id."""

import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from lit_rl.core.descriptions import unwrap_factory
from lit_rl.core.import_paths import import_named
from lit_rl.core.random_state import separate_random_state
from lit_rl.envs.tensor_env import TensorEnv
from lit_rl.errors import SetupError, account_of

if TYPE_CHECKING:
    type EnvId = str | Callable[..., object]
else:
    EnvId = str  # the command line's parser reads this, and a config must not be able to name a function
PREFIX = "<factory "
Kind = Literal["gymnasium", "pettingzoo", "tensor", "vector"]
KINDS: dict[Any, Kind] = {
    gymnasium.Env: "gymnasium",
    AECEnv | ParallelEnv: "pettingzoo",
    TensorEnv: "tensor",
}
_LIVING: weakref.WeakValueDictionary[int, Factory] = weakref.WeakValueDictionary()


class Factory:
    """It gets `env_kwargs`. One that takes `num_envs` makes a vector env."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, (named, _) = function, unwrap_factory(function)
        self.env_id = f"{PREFIX}{getattr(named, '__qualname__', type(named).__qualname__)}>"
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._backend: Kind | None = None
        _LIVING[id(self)] = self

    def __call__(self, **settings: Any) -> Any:
        env = self.function(**settings)
        if not isinstance(env, (*KINDS, gymnasium.vector.VectorEnv)):
            raise SetupError(f"The env factory gave a {type(env).__name__}, which is no env.")
        if id(inner := getattr(env, "unwrapped", env)) in self._made:
            raise SetupError("The env factory must make a new env each time: evaluation needs its own.")
        self._made[id(inner)] = inner
        return env

    def __reduce__(self) -> tuple[Any, ...]:
        return _living, (id(self),)  # a lambda cannot be pickled, but a forked process has it already

    def backend(self, settings: dict[str, Any]) -> Kind:
        """Found once, as that takes an env."""
        self._backend = self._backend or self._find_backend(settings)
        return self._backend

    def _find_backend(self, settings: dict[str, Any]) -> Kind:
        if "num_envs" in inspect.signature(self.function).parameters:
            return "vector"
        try:
            with separate_random_state():
                env = self(**{name: value for name, value in settings.items() if name != "max_episode_steps"})
        except TypeError as error:
            raise SetupError(f"Cannot make the env {self.env_id}: {account_of(error)}") from error
        getattr(env, "close", bool)()
        for kind, backend in KINDS.items():
            if isinstance(env, kind):
                return backend
        raise SetupError("A factory that makes a vector env must take `num_envs`.")


def named_env(given: object) -> tuple[str, Factory | None]:
    """An id, and the factory behind it if a checkpoint could not name that."""
    if isinstance(given, str):
        return given, None
    if isinstance(given, (*KINDS, gymnasium.vector.VectorEnv)) or not callable(given):
        raise SetupError(
            f"env_id takes an id, a class or a function that makes the env, not a {type(given).__name__}."
        )
    if isinstance(given, type) and import_named(path := f"{given.__module__}.{given.__qualname__}") is given:
        return path, None
    factory = given if isinstance(given, Factory) else Factory(given)
    return factory.env_id, factory


def lost_factory_error(env_id: str) -> SetupError:
    return SetupError(
        f"This run's env came from a Python function, {env_id.removeprefix(PREFIX)[:-1]}, which a checkpoint "
        "cannot rebuild. To evaluate it, name an env with --data.env_id. To go on with it, pass the function "
        "again, from Python."
    )


def _living(number: int) -> Factory:
    return _LIVING[number]
