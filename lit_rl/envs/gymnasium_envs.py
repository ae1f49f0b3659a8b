"""Gymnasium envs stepped in this process."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from lit_rl.core import Episode, Step
from lit_rl.core.spec import stack_observations
from lit_rl.envs.spaces import env_spec

LONGEST_REPLAY = 200_000  # actions kept per episode; an endless one must not fill the memory


class Game:
    """One env and its episode in progress.

    Every episode has its own seed, so playing its actions again restores the env without pickling it.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.seed = self.number = self.length = 0
        self.score = 0.0
        self.lives: int | None = None
        self.actions: list[Any] = []

    def begin(self, number: int) -> Any:
        self.number, self.length, self.score, self.actions = number, 0, 0.0, []
        # An odd stride visits all 32-bit seeds, the widest that every env accepts, before it repeats one.
        obs, info = self.env.reset(seed=(self.seed + number * (self.seed >> 31 | 1)) % 2**32)
        self.lives = info.get("lives")
        return obs

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.length < LONGEST_REPLAY:
            self.actions.append(action.copy() if isinstance(action, np.ndarray) else action)
        outcome = self.env.step(action)
        self.score += float(outcome[1])
        self.length += 1
        return outcome

    def lost_life(self, info: dict[str, Any]) -> bool:
        before, self.lives = self.lives, info.get("lives")
        return before is not None and self.lives is not None and self.lives < before


class GymnasiumEnvs:
    def __init__(
        self, make: Callable[[], gymnasium.Env], count: int, float_type: str, episodic_life: bool = False
    ) -> None:
        self.count, self.episodic_life = count, episodic_life
        self.games = [Game(make()) for _ in range(count)]
        env = self.games[0].env
        frames = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
        self.spec = env_spec(env.observation_space, env.action_space, float_type, frames)

    def reset(self, seeds: list[int]) -> Any:
        for game, seed in zip(self.games, seeds, strict=True):
            game.seed = seed
        return stack_observations(self.spec.obs, [game.begin(0) for game in self.games])

    def step(self, action: np.ndarray) -> Step:
        actions = self.spec.action.to_env(action)
        outcomes = [game.step(actions[index]) for index, game in enumerate(self.games)]
        raw_obs, reward, terminated, truncated, infos = map(list, zip(*outcomes, strict=True))
        # Copied before any reset, since an env may write every observation into the same array.
        obs = next_obs = stack_observations(self.spec.obs, raw_obs)
        episodes = []
        for index, game in enumerate(self.games):
            if terminated[index] or truncated[index]:
                episodes.append(Episode(index, game.score, game.length, _numbers(infos[index])))
                raw_obs[index] = game.begin(game.number + 1)
            elif self.episodic_life:
                terminated[index] = game.lost_life(infos[index])
        if episodes:
            obs = stack_observations(self.spec.obs, raw_obs)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return Step(next_obs, np.array(reward, float), *flags, obs, episodes)

    def snapshot(self) -> list[dict[str, Any]] | None:
        if any(game.length > LONGEST_REPLAY for game in self.games):
            return None
        return [
            {"seed": game.seed, "number": game.number, "actions": torch.from_numpy(np.array(game.actions))}
            for game in self.games
        ]

    def restore(self, snapshot: list[dict[str, Any]]) -> Any:
        raw_obs = []
        for game, saved in zip(self.games, snapshot, strict=True):
            game.seed = saved["seed"]
            obs = game.begin(saved["number"])
            for action in saved["actions"].numpy():
                obs, _, terminated, truncated, info = game.step(action)
                game.lost_life(info)
                if terminated or truncated:  # the env did not repeat itself, as the caller will see
                    break
            raw_obs.append(obs)
        return stack_observations(self.spec.obs, raw_obs)

    def close(self) -> None:
        for game in self.games:
            game.env.close()


def _numbers(info: dict[str, Any]) -> dict[str, float]:
    return {
        key: float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.number | np.bool_)
    }
