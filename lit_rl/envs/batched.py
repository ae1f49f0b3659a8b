"""Builds envs that step a whole batch themselves: vector envs, and those in pure torch."""

from functools import partial
from typing import Any, Literal

import gymnasium
import torch
from gymnasium.wrappers import vector

from lit_rl.core import EnvSpec, whole
from lit_rl.envs.adapters.torch_envs import TorchEnvs
from lit_rl.envs.classic import BY_ID
from lit_rl.envs.factories import Factory
from lit_rl.envs.opengl import keep_contexts_apart
from lit_rl.envs.tensor_env import TensorEnv
from lit_rl.envs.user_classes import WrapperSetting, find_env_class, find_wrapper, import_registration
from lit_rl.errors import SetupError, account_of


def batched_backend(env_id: str) -> Literal["tensor", "vector"] | None:
    """The backend of an env that exists only as a batch."""
    if (found := find_env_class(env_id)) is None:
        registration = gymnasium.registry.get(import_registration(env_id))
        return "vector" if registration and registration.entry_point is None else None
    if issubclass(found, TensorEnv):
        return "tensor"
    return (
        "vector" if issubclass(found, gymnasium.vector.VectorEnv) or hasattr(found, "is_vector_env") else None
    )


def make_torch_envs(
    env_id: str,
    settings: dict[str, Any],
    count: int,
    float_type: str,
    device: torch.device,
    spec: EnvSpec | None,
    factory: Factory | None = None,
) -> TorchEnvs:
    kind = factory or BY_ID.get(env_id) or find_env_class(env_id)
    if kind is None or (isinstance(kind, type) and not issubclass(kind, TensorEnv)):
        raise SetupError(f"There is no tensor version of {env_id}. Those bundled are {' and '.join(BY_ID)}.")
    arguments = {name: value for name, value in settings.items() if name != "max_episode_steps"}
    env = _built(env_id, partial(kind, **arguments))
    if settings.get("max_episode_steps") is not None:
        env.max_episode_steps = whole("max_episode_steps", settings["max_episode_steps"])
    return TorchEnvs(env, count, float_type, device, spec)


def make_vector_env(
    env_id: str,
    settings: dict[str, Any],
    wrappers: list[WrapperSetting],
    count: int,
    factory: Factory | None,
) -> Any:
    registered = partial(gymnasium.make_vec, env_id, vectorization_mode="vector_entry_point")
    make = factory or find_env_class(env_id) or registered
    env = _built(env_id, lambda: make(num_envs=count, **settings))
    for wrapper in wrappers:
        env = _built(env_id, partial(find_wrapper(wrapper, for_vector_env=True), env))
        if isinstance(env, vector.NormalizeObservation | vector.NormalizeReward):
            raise SetupError(
                f"{type(env).__name__}'s statistics would be lost to evaluation. "
                "Leave it out, and set the model's normalise_obs or normalise_rewards instead."
            )
    keep_contexts_apart()
    return env


def _built(env_id: str, make: Any) -> Any:
    try:
        return make()
    except (gymnasium.error.Error, ImportError, TypeError, AssertionError) as error:
        raise SetupError(f"Cannot make the env {env_id!r}: {account_of(error)}") from error
