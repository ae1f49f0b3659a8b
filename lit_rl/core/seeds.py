"""Independent random streams, all derived from the run's seed."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

Purpose = Literal[
    "torch",
    "replay",
    "envs",
    "evaluation",
    "diagnostics",
    "making_envs",
    "making_evaluation_envs",
    "self_play",
    "random_play",
]


@dataclass(frozen=True)
class Seeds:
    run: int
    rank: int = 0

    def draw(self, purpose: Purpose, count: int = 1, env_steps: int = 0) -> list[int]:
        """`count` seeds of 63 bits. `env_steps` gives envs that restart in mid-run new streams."""
        key = (get_args(Purpose).index(purpose), self.rank, env_steps)
        return (
            np.random.SeedSequence(self.run, spawn_key=key).generate_state(count, np.uint64) >> 1
        ).tolist()
