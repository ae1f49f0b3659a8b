"""Gymnasium envs stepped in this process."""

from typing import Any

import gymnasium
import numpy as np
import torch

from lit_rl.core import EnvSpec, Episode, HostObs, SingleAgentEnvs, Step
from lit_rl.core.observations import stack_observations
from lit_rl.core.spec import ACTION_MASK, SOLO
from lit_rl.envs.adapters.carried_state import wrappers_of
from lit_rl.envs.adapters.checks import check_gymnasium_env, checked_reset
from lit_rl.envs.adapters.games import Game, numbers_in, report_differences, snapshot_games
from lit_rl.envs.adapters.goals import GoalRecord, Hindsight
from lit_rl.envs.adapters.masks import (
    late_mask_error,
    may_have_mask_beside_obs,
    offered_mask,
    stored_space,
    with_mask,
)
from lit_rl.envs.adapters.spaces import env_spec
from lit_rl.envs.opponents import Name, Schedule


class RawReward(gymnasium.Wrapper):
    """Lies under a wrapper that normalises rewards, and sums those that the env pays in an episode."""

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.paid += float(outcome[1])
        return outcome

    def reset(self, **arguments: Any) -> Any:
        self.paid = 0.0
        return self.env.reset(**arguments)


class SoloGame(Game):
    lives: int | None = None
    opponent: Name | None = None

    def __init__(
        self, env: gymnasium.Env, spec: EnvSpec, refuses_late_masks: bool, hindsight: Hindsight | None
    ) -> None:
        scalers = [each for each in wrappers_of(env) if isinstance(each, gymnasium.wrappers.NormalizeReward)]
        self.raw = RawReward(scalers[-1].env) if scalers else None
        if self.raw is not None:
            scalers[-1].env = self.raw
        super().__init__(env)
        self.goals = hindsight and GoalRecord(env, hindsight)
        self.spec, self.has_mask, self.refuses_late_masks = spec, spec.has_mask_beside_obs, refuses_late_masks

    def begin(self, number: int, opponent: Name | None) -> Any:
        self.opponent, self.score = opponent, 0.0
        obs, info = self.env.reset(seed=(seed := self.next_seed(number)), options=_options(opponent))
        if self.goals:
            self.goals.begin(seed)
        self.lives = info.get("lives")
        return with_mask(self.spec, obs, offered_mask(self.env, info)) if self.has_mask else obs

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.note(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        self.score = self.score + reward if self.raw is None else self.raw.paid
        if self.goals:
            self.goals.note(obs, reward, info)
        if self.has_mask:
            obs = with_mask(self.spec, obs, None if terminated else offered_mask(self.env, info))
        elif self.refuses_late_masks and ACTION_MASK in info:
            raise late_mask_error()
        return obs, reward, terminated, truncated, info

    def episode(self, env: int, last_info: dict[str, Any]) -> Episode:
        opponent = None if self.opponent is None else str(self.opponent)
        relabels = self.goals.relabels() if self.goals else None
        return Episode(env, self.score, self.length, numbers_in(last_info), opponent, relabels)

    def lost_life(self, info: dict[str, Any]) -> bool:
        before, self.lives = self.lives, info.get("lives")
        return before is not None and self.lives is not None and self.lives < before


class GymnasiumEnvs(SingleAgentEnvs):
    """Envs numbered from `first`. Each of their steps stands for `pace` env steps of the whole run.

    Args:
        spec: The run's, if it has one already. Otherwise it is found from the first env.
    """

    def __init__(
        self,
        envs: list[gymnasium.Env],
        float_type: str,
        spec: EnvSpec | None = None,
        episodic_life: bool = False,
        opponents: Schedule | None = None,
        first: int = 0,
        pace: int = 1,
        ignores_masks: bool = False,
        hindsight: Hindsight | None = None,
    ) -> None:
        self.count, self.episodic_life, self.opponents = len(envs), episodic_life, opponents
        self.first, self.pace, self.env_steps = first, pace, 0
        self._set_aside: tuple[Schedule | None, int, list[tuple[int, int]]] | None = None
        env = envs[0]
        may_have_mask = (
            may_have_mask_beside_obs(env.observation_space, env.action_space) and not ignores_masks
        )
        self.spec = spec or self._find_spec(env, float_type, may_have_mask)
        self.games = [SoloGame(each, self.spec, may_have_mask, hindsight) for each in envs]
        self.obs_spaces = {SOLO: stored_space(self.spec, env.observation_space)}

    def check(self) -> None:
        for opponent in self.opponents.opponents if self.opponents else [None]:
            check_gymnasium_env(self.games[0].env, _options(opponent))

    def reset(self, seeds: list[int], env_steps: int = 0) -> HostObs:
        self.env_steps = env_steps
        for game, seed in zip(self.games, seeds, strict=True):
            game.seed = seed
        return stack_observations(self.spec.stored_obs, [self._begin(game, 0) for game in self.games])

    def step(self, action: np.ndarray) -> Step:
        self.env_steps += self.pace
        actions = self.spec.action.to_env(action)
        outcomes = [game.step(actions[index]) for index, game in enumerate(self.games)]
        raw_obs, reward, terminated, truncated, infos = map(list, zip(*outcomes, strict=True))
        # Copied before any reset, since an env may write every observation into the same array.
        obs = next_obs = stack_observations(self.spec.stored_obs, raw_obs)
        episodes = []
        for index, game in enumerate(self.games):
            if terminated[index] or truncated[index]:
                episodes.append(game.episode(self.first + index, infos[index]))
                raw_obs[index] = self._begin(game, game.number + 1)
            elif self.episodic_life:
                terminated[index] = game.lost_life(infos[index])
        if episodes:
            obs = stack_observations(self.spec.stored_obs, raw_obs)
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

    def restore(self, snapshot: list[dict[str, Any]]) -> HostObs:
        raw_obs = []
        for game, saved in zip(self.games, snapshot, strict=True):
            game.rewind(saved)
            self.env_steps = saved["env_steps"]
            obs = game.begin(saved["number"], saved["opponent"])
            for action in saved["actions"].numpy():
                obs, _, terminated, truncated, info = game.step(action)
                game.lost_life(info)
                if terminated or truncated:  # the env did not repeat itself, as the caller will see
                    break
            raw_obs.append(obs)
        report_differences(self.games, snapshot)
        return stack_observations(self.spec.stored_obs, raw_obs)

    def lend(self) -> None:
        self._set_aside = self.opponents, self.env_steps, [(game.seed, game.number) for game in self.games]

    def meet(self, opponents: Schedule | None) -> None:
        self.opponents = opponents

    def take_back(self, seeds: list[int]) -> HostObs:
        assert self._set_aside is not None
        (self.opponents, self.env_steps, places), self._set_aside = self._set_aside, None
        raw_obs = []
        for game, (seed, number) in zip(self.games, places, strict=True):
            game.seed = seed
            raw_obs.append(self._begin(game, number + 1))
        return stack_observations(self.spec.stored_obs, raw_obs)

    def close(self) -> None:
        for game in self.games:
            game.env.close()

    def _find_spec(self, env: gymnasium.Env, float_type: str, may_have_mask: bool) -> EnvSpec:
        frames = env.get_wrapper_attr("stack_size") if env.has_wrapper_attr("stack_size") else 1
        mask = None
        if may_have_mask:  # no space declares one
            _, info = checked_reset(env, _options(self.opponents.opponents[0] if self.opponents else None))
            mask = offered_mask(env, info)
        return env_spec(env.observation_space, env.action_space, float_type, frames, mask)

    def _begin(self, game: SoloGame, number: int) -> Any:
        opponent = self.opponents.choose(number, self.env_steps, game.seed) if self.opponents else None
        return game.begin(number, opponent)


def _options(opponent: Name | None) -> dict[str, Any] | None:
    return None if opponent is None else {"opponent": opponent}
