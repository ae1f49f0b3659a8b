"""PettingZoo envs stepped in this process."""

from collections import deque
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from lit_rl.core import TeamEnvs, TeamSpec, TeamStep, Turn
from lit_rl.core.spec import ACTION_MASK
from lit_rl.envs.adapters.games import report_differences, snapshot_games
from lit_rl.envs.adapters.groups import shared_names, stored_spaces, team_spec
from lit_rl.envs.adapters.masks import may_have_mask_beside_obs
from lit_rl.envs.adapters.shared_parts import SharedParts
from lit_rl.envs.adapters.team_games import JointGame, TurnBasedGame


class PettingZooEnvs(TeamEnvs):
    """Turn-based or parallel envs, numbered from `first`.

    Args:
        groups: The agents of each; see `team_spec`.
        shared: The parts to add to each agent's observation, unless `spec` is given.
    """

    def __init__(
        self,
        envs: list[Any],
        float_type: str,
        spec: TeamSpec | None = None,
        groups: dict[str, list[str]] | None = None,
        first: int = 0,
        shared: list[str] | None = None,
    ) -> None:
        env, self.count = envs[0], len(envs)
        own_spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
        action_spaces = {agent: env.action_space(agent) for agent in own_spaces}
        parts = SharedParts(env, own_spaces, shared_names(spec, shared or []))
        if spec is None:
            may_mask = any(
                map(may_have_mask_beside_obs, own_spaces.values(), action_spaces.values(), strict=True)
            )
            spec = team_spec(
                parts, action_spaces, _masks_in_info(env) if may_mask else {}, float_type, groups
            )
        self.spec, self.obs_spaces = spec, stored_spaces(spec, parts)
        kind = JointGame if isinstance(env, ParallelEnv) else TurnBasedGame
        self.games = [kind(each, spec, first + index, parts) for index, each in enumerate(envs)]

    def check(self) -> None:
        self.games[0].check()

    def reset(self, seeds: list[int], env_steps: int = 0) -> list[Turn]:
        for game, seed in zip(self.games, seeds, strict=True):
            game.seed = seed
            game.begin(0)
        return self._turns()

    def step(self, action: list[np.ndarray]) -> TeamStep:
        closed, episodes, actions = [], [], iter(action)
        for game in self.games:
            closed += game.step(list(islice(actions, len(game.turns))))
            if not game.turns:
                episodes.append(game.episode())
                game.begin(game.number + 1)
        return TeamStep(closed, self._turns(), episodes)

    def snapshot(self) -> list[dict[str, Any]] | None:
        return snapshot_games(
            self.games,
            lambda game: {
                "actions": [(each.tolist(), str(each.dtype)) for own in game.actions for each in own]
            },
        )

    def restore(self, snapshot: list[dict[str, Any]]) -> list[Turn]:
        for game, saved in zip(self.games, snapshot, strict=True):
            game.rewind(saved)
            game.begin(saved["number"])
            left = deque(np.array(action, dtype) for action, dtype in saved["actions"])
            # Where they do not fit, the env did not repeat itself, as the caller will see.
            while game.turns and [len(turn.slots) for turn in game.turns] == [
                *map(len, islice(left, len(game.turns)))
            ]:
                game.step([left.popleft() for _ in game.turns])
        report_differences(self.games, snapshot)
        return self._turns()

    def close(self) -> None:
        for game in self.games:
            game.env.close()

    def _turns(self) -> list[Turn]:
        return [turn for game in self.games for turn in game.turns]


def _masks_in_info(env: Any) -> dict[Any, Any]:
    """A mask for each agent that will get one. A turn-based game may show only that of the first to move."""
    started = env.reset(seed=0)
    infos = started[1] if isinstance(env, ParallelEnv) else env.infos
    shown = {agent: info[ACTION_MASK] for agent, info in infos.items() if ACTION_MASK in info}
    masks = {}
    for agent in env.possible_agents if shown else []:
        space = env.action_space(agent)
        alike = [mask for other, mask in shown.items() if env.action_space(other) == space]
        masks[agent] = shown.get(agent, alike[0] if alike else np.ones(spaces.flatdim(space)))
    return masks
