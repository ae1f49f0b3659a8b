"""An env of your own, with Dict observations. It needs no registration: see `reach.yaml`."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """Move a point to a goal in the unit square. Each step costs the distance that is left."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Dict(point=spaces.Box(0, 1, (2,)), goal=spaces.Box(0, 1, (2,)))

    def __init__(self, speed: float = 0.1, render_mode: str | None = None) -> None:
        self.action_space = spaces.Box(-speed, speed, (2,))
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # all randomness comes from `np_random`, so that a run can resume exactly
        self.point, self.goal = self.np_random.random((2, 2), np.float32)
        return {"point": self.point, "goal": self.goal}, {}

    def step(self, action):
        self.point = np.clip(self.point + action, 0, 1)
        distance = float(np.linalg.norm(self.point - self.goal))
        return {"point": self.point, "goal": self.goal}, -distance, False, False, {"distance": distance}

    def render(self):
        frame = np.full((128, 128, 3), 255, np.uint8)
        for place, colour in ((self.goal, (0, 160, 0)), (self.point, (0, 0, 255))):
            row, column = (place * 120).astype(int)
            frame[row : row + 8, column : column + 8] = colour
        return frame
