"""A stand-in for FightingICE, on gym's old API. It holds a port, which is a file here."""

from pathlib import Path

import gym
import numpy as np


class Fight(gym.Env):
    """The one blow that lands depends on the opponent, which shows in the observation."""

    metadata = {"render.modes": []}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, port=None, length=4):
        self.port, self.length = port and Path(port), length
        if self.port:
            self.port.touch(exist_ok=False)

    def reset(self, p2="Machete"):
        self.p2, self.steps = p2, 0
        with open("fights", "a") as log:
            print(p2, file=log)
        return self._obs()

    def step(self, action):
        self.steps += 1
        return self._obs(), float(action == (self.p2 == "Toothless")), self.steps == self.length, None

    def close(self):
        if self.port:
            self.port.unlink()

    def _obs(self):
        return np.array([self.p2 == "Toothless", self.steps / self.length], np.float32)


gym.register("Fight-v0", entry_point=Fight, max_episode_steps=6, kwargs={"length": 5})
