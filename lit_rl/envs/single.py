"""Builds one Gymnasium env or PettingZoo game."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from lit_rl.envs.adapters import atari
from lit_rl.envs.adapters.carried_state import wrappers_of
from lit_rl.envs.adapters.pettingzoo_games import find_game, turn_based
from lit_rl.envs.opengl import keep_contexts_apart
from lit_rl.envs.registries import entry_point_of, envpool_ids, gymnasium_can_make
from lit_rl.envs.user_classes import find_env_class, find_wrapper, import_registration
from lit_rl.errors import SetupError, account_of, suggestion

if TYPE_CHECKING:
    from lit_rl.envs.source import EnvSource

CHANGE_ATARI_FRAMES = (
    gymnasium.ObservationWrapper,
    gymnasium.wrappers.AtariPreprocessing,
    gymnasium.wrappers.FrameStackObservation,
    gymnasium.wrappers.MaxAndSkipObservation,
)


def make_one(source: EnvSource, backend: str) -> Any:
    """A Gymnasium env or a turn-based game, in its wrappers."""
    wrappers = [find_wrapper(setting) for setting in source.wrappers]
    try:
        env = _make_game(source) if backend == "pettingzoo" else _make_gymnasium_env(source, wrappers)
        for wrap in wrappers:
            env = wrap(env)
    except gymnasium.error.UnregisteredEnv:
        known = [*gymnasium.registry, *(envpool_ids() if source.backend == "auto" else [])]
        name = source.env_id.rpartition(":")[2]
        raise SetupError(f"There is no env {source.env_id!r}.{suggestion(name, known)}") from None
    except (gymnasium.error.Error, ImportError, TypeError, AssertionError) as error:
        raise SetupError(f"Cannot make the env {source.env_id!r}: {account_of(error)}") from error
    keep_contexts_apart()
    normalises = any(isinstance(each, gymnasium.wrappers.NormalizeObservation) for each in wrappers_of(env))
    if normalises and source.format > 1:
        raise SetupError(
            "NormalizeObservation's statistics would be lost to evaluation and export. "
            "Leave it out, and set the model's normalise_obs instead."
        )
    return env


def _make_game(source: EnvSource) -> Any:
    if source.factory is not None:
        return turn_based(source.factory(**source.env_kwargs))
    if (make := find_game(source.env_id)) is None:
        raise SetupError(f"{source.env_id!r} is not a PettingZoo env's module, class or id.")
    return make(**source.env_kwargs)


def _make_atari(source: EnvSource, wrappers: list[Any]) -> gymnasium.Env:
    """Preprocessed, unless the settings or the wrappers do any of that themselves."""
    chosen = {"obs_type", "frameskip", "continuous", "sound_obs"} & source.env_kwargs.keys()
    if chosen or any(issubclass(wrap.func, CHANGE_ATARI_FRAMES) for wrap in wrappers):
        return atari.QuickReset(gymnasium.make(source.env_id, disable_env_checker=True, **source.env_kwargs))
    game = gymnasium.make(source.env_id, **source.env_kwargs | atari.RAW_SETTINGS)
    stickiness = source.env_kwargs.get("repeat_action_probability", 0.0)
    env = atari.Preprocessing(atari.QuickReset(game.unwrapped), source.episodic_life, stickiness)
    longest = source.env_kwargs.get("max_episode_steps")
    return env if longest is None else gymnasium.wrappers.TimeLimit(env, longest)


def _make_gymnasium_env(source: EnvSource, wrappers: list[Any]) -> gymnasium.Env:
    if source.factory is not None:
        settings = dict(source.env_kwargs)
        longest, env = settings.pop("max_episode_steps", None), source.factory(**settings)
        return env if longest is None else gymnasium.wrappers.TimeLimit(env, longest)
    import_registration(source.env_id)
    atari.register_games(source.env_id)
    if atari.is_game(source.env_id) and source.format > 1:
        return _make_atari(source, wrappers)
    env_class = find_env_class(source.env_id)
    known_as = source.env_id if env_class is None else Registration(env_class.__name__, env_class)  # type: ignore[arg-type]
    with _without_model_warnings(source.env_id):
        return gymnasium.make(known_as, disable_env_checker=True, **source.env_kwargs)


@contextmanager
def _without_model_warnings(env_id: str) -> Iterator[None]:
    """MuJoCo warns of old syntax in Gymnasium's own model files, and leaves a log in the working folder."""
    if not (entry_point_of(env_id).startswith("gymnasium.envs.mujoco") and gymnasium_can_make(env_id)):
        yield
        return
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
