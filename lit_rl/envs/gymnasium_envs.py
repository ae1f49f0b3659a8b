"""Gymnasium envs stepped in this process."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from lit_rl.core import Episode, Step
from lit_rl.core.spec import SOLO, stack_observations
from lit_rl.envs.checks import check_gymnasium_env
from lit_rl.envs.games import Game, numbers_in, snapshot_games
from lit_rl.envs.opponents import Name, Schedule
from lit_rl.envs.spaces import env_spec


class SoloGame(Game):
    lives: int | None = None
    opponent: Name | None = None

    def begin(self, number: int, opponent: Name | None) -> Any:
        self.opponent, self.score = opponent, 0.0
        obs, info = self.env.reset(seed=self.next_seed(number), options=_options(opponent))
        self.lives = info.get("lives")
        return obs

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.note(action)
        outcome = self.env.step(action)
        self.score += float(outcome[1])
        return outcome

    def lost_life(self, info: dict[str, Any]) -> bool:
        before, self.lives = self.lives, info.get("lives")
        return before is not None and self.lives is not None and self.lives < before


class GymnasiumEnvs:
    """Envs numbered from `first`. Each of their steps stands for `pace` env steps of the whole run."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        count: int,
        float_type: str,
        episodic_life: bool = False,
        opponents: Schedule | None = None,
        first: int = 0,
        pace: int = 1,
    ) -> None:
        self.count, self.episodic_life, self.opponents = count, episodic_life, opponents
        self.first, self.pace, self.env_steps = first, pace, 0
        self.games = [SoloGame(make()) for _ in range(count)]
        env = self.games[0].env
        frames = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
        self.spec = env_spec(env.observation_space, env.action_space, float_type, frames)
        self.obs_spaces = {SOLO: env.observation_space}

    def check(self) -> None:
        for opponent in self.opponents.opponents if self.opponents else [None]:
            check_gymnasium_env(self.games[0].env, _options(opponent))

    def reset(self, seeds: list[int], env_steps: int = 0) -> Any:
        self.env_steps = env_steps
        for game, seed in zip(self.games, seeds, strict=True):
            game.seed = seed
        return stack_observations(self.spec.obs, [self._begin(game, 0) for game in self.games])

    def step(self, action: np.ndarray) -> Step:
        self.env_steps += self.pace
        actions = self.spec.action.to_env(action)
        outcomes = [game.step(actions[index]) for index, game in enumerate(self.games)]
        raw_obs, reward, terminated, truncated, infos = map(list, zip(*outcomes, strict=True))
        # Copied before any reset, since an env may write every observation into the same array.
        obs = next_obs = stack_observations(self.spec.obs, raw_obs)
        episodes = []
        for index, game in enumerate(self.games):
            if terminated[index] or truncated[index]:
                opponent = None if game.opponent is None else str(game.opponent)
                numbers = numbers_in(infos[index])
                episodes.append(Episode(self.first + index, game.score, game.length, numbers, opponent))
                raw_obs[index] = self._begin(game, game.number + 1)
            elif self.episodic_life:
                terminated[index] = game.lost_life(infos[index])
        if episodes:
            obs = stack_observations(self.spec.obs, raw_obs)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return Step(next_obs, np.array(reward, float), *flags, obs, episodes)

    def snapshot(self) -> list[dict[str, Any]] | None:
        return snapshot_games(
            self.games,
            lambda game: {
                "opponent": game.opponent,
                "env_steps": self.env_steps,
                "actions": torch.from_numpy(np.array(game.actions)),
            },
        )

    def restore(self, snapshot: list[dict[str, Any]]) -> Any:
        raw_obs = []
        for game, saved in zip(self.games, snapshot, strict=True):
            game.seed, self.env_steps = saved["seed"], saved["env_steps"]
            obs = game.begin(saved["number"], saved["opponent"])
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

    def _begin(self, game: SoloGame, number: int) -> Any:
        opponent = self.opponents.choose(number, self.env_steps, game.seed) if self.opponents else None
        return game.begin(number, opponent)


def _options(opponent: Name | None) -> dict[str, Any] | None:
    return None if opponent is None else {"opponent": opponent}
