"""Soccer as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lit_rl.core.settings import one_of
from lit_rl.envs.soccer.picture import draw
from lit_rl.envs.soccer.rules import FULL_ENERGY, MOVES, SIZE, kick_off, play
from lit_rl.envs.soccer.scripts import find_script

GOAL_REWARD = 5.0
MAX_STEPS = 100


class SoccerEnv(gymnasium.Env):
    """One player against a scripted one, on a grid. The first goal ends the game.

    The observation is the agent's row, column and energy, the same for its rival, and whether the agent has
    the ball, all in [0, 1].

    Args:
        opponent: The script, -1 to 8, of every game whose `reset` has no `options={"opponent": ...}`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, opponent: int | str = 6, render_mode: str | None = None) -> None:
        self.opponent, self.script = opponent, find_script(opponent)
        self.render_mode = one_of("render_mode", render_mode, (None, "rgb_array"))
        self.observation_space = spaces.Box(0, 1, (7,), np.float32)
        self.action_space = spaces.Discrete(len(MOVES))
        self._kick_off(with_ball=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        opponent = (options or {}).get("opponent")
        self.script = find_script(self.opponent if opponent is None else opponent)
        self._kick_off(with_ball=self.np_random.random() < 0.5)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action, agent, rival = int(action), self.agent, self.rival
        if not 0 <= action < len(MOVES):
            raise ValueError(f"Soccer's actions are 0 to {len(MOVES) - 1}, not {action}.")
        reply = self.script.act(rival, agent, self.np_random)
        if agent.has_ball:
            reward = GOAL_REWARD if play(agent, action, rival, reply) else 0.0
        else:
            reward = -GOAL_REWARD if play(rival, reply, agent, action) else 0.0
        self.steps += 1
        terminated = reward != 0
        truncated = self.steps >= MAX_STEPS and not terminated
        info = self._result(reward) if terminated or truncated else {}
        return self._observe(), reward, terminated, truncated, info

    def render(self) -> Any:
        return draw(self.agent, self.rival) if self.render_mode else None

    def _kick_off(self, with_ball: bool) -> None:
        self.agent, self.rival = kick_off(with_ball)
        self.started_with_ball, self.steps = with_ball, 0

    def _observe(self) -> np.ndarray:
        agent, rival = self.agent, self.rival
        own = agent.cell[0] / SIZE, agent.cell[1] / SIZE, agent.energy / FULL_ENERGY
        other = rival.cell[0] / SIZE, rival.cell[1] / SIZE, rival.energy / FULL_ENERGY
        return np.array((*own, *other, float(agent.has_ball)), np.float32)

    def _result(self, reward: float) -> dict[str, Any]:
        return {
            "won": float(reward > 0),
            "lost": float(reward < 0),
            "drawn": float(reward == 0),
            "started_with_ball": float(self.started_with_ball),
        }
