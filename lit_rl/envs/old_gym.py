"""A game on `gym`'s API from before version 0.26, such as FightingICE, through Shimmy."""

from typing import Any

import gym
import gymnasium
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api
from shimmy import GymV21CompatibilityV0

from lit_rl.envs.user_classes import find_class, import_registration
from lit_rl.errors import SetupError, account_of


class OldGym(GymV21CompatibilityV0):
    """Shimmy's own class would drop the opponent, and needs a `seed` method that `gym.Env` has lost."""

    def __init__(self, game: gym.Env, opponent_argument: str | None, render_mode: str | None) -> None:
        super().__init__(env=game, render_mode=render_mode)
        self.opponent_argument = opponent_argument
        self.metadata = {"render_modes": game.metadata.get("render.modes", []), **game.metadata}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        gymnasium.Env.reset(self, seed=seed)
        if seed is not None and hasattr(self.gym_env, "seed"):
            self.gym_env.seed(seed)
        if not (options and "opponent" in options):
            return self.gym_env.reset(), {}
        if self.opponent_argument is None:
            raise SetupError(
                "Set opponent_argument to the name under which the game's reset takes its opponent."
            )
        return self.gym_env.reset(**{self.opponent_argument: options["opponent"]}), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, is_done, info = self.gym_env.step(action)
        info = info if isinstance(info, dict) else {}  # old games often give None
        return convert_to_terminated_truncated_step_api((obs, reward, bool(is_done), info))  # type: ignore[return-value]


def make(
    game: str,
    game_kwargs: dict[str, Any] | None = None,
    opponent_argument: str | None = None,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """`game` is `module:Game-v0` or `module.Class`. `gym.make` would add wrappers that expect the new API."""
    settings, longest = game_kwargs or {}, None
    if game.replace(".", "_").replace(":", "_").isidentifier():
        kind = find_class(game, (gym.Env,), "a gym env")
    else:
        try:
            entry = gym.spec(import_registration(game))
        except gym.error.Error as error:
            raise SetupError(f"gym has no game {game!r}: {account_of(error)}") from error
        kind = (
            entry.entry_point
            if callable(entry.entry_point)
            else gym.envs.registration.load(entry.entry_point)
        )
        settings, longest = entry.kwargs | settings, entry.max_episode_steps
    env = OldGym(kind(**settings), opponent_argument, render_mode)
    return env if longest is None else gymnasium.wrappers.TimeLimit(env, longest)


gymnasium.register("OldGym-v0", entry_point="lit_rl.envs.old_gym:make")
