"""Tiny envs whose right answers are known. Importing this module registers them."""

import contextlib
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


def vector(*values):
    return np.array(values, np.float32)


class Counter(gymnasium.Env):
    """Observes 0, 1, 2, ... in one reused array, pays 1 a step, and ends at `length`."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, length=3, truncate=False, continuous=False, reward=1.0, fail=None):
        self.length, self.truncate, self.reward, self.fail = length, truncate, reward, fail
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.obs = vector(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = 0
        return self.obs, {}

    def step(self, action):
        if self.fail == "raise":
            raise ValueError("the motor is on fire")
        if self.fail == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        self.obs += 1
        ended = bool(self.obs[0] == self.length)
        info = {"count": int(self.obs[0]), "note": "text"}
        return self.obs, float(self.reward), ended and not self.truncate, ended and self.truncate, info


class Lives(gymnasium.Env):
    """Three lives of one step, worth 10 each."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.lives = 3
        return vector(3), {"lives": 3}

    def step(self, action):
        self.lives -= 1
        return vector(self.lives), 10.0, self.lives == 0, False, {"lives": self.lives}


class Match(gymnasium.Env):
    """One step: a cue of 0 or 1 is shown, and the best action for it pays 1. Others pay less."""

    def __init__(self, obs="vector", actions="discrete"):
        self.obs_kind, self.action_kind = obs, actions
        self.observation_space = {
            "vector": spaces.Box(-1, 1, (1,)),
            "discrete": spaces.Discrete(2, start=5),
            "image": spaces.Box(0, 255, (38, 37, 3), np.uint8),
            "nested": spaces.Dict(
                arm=spaces.Dict(angle=spaces.Box(90, 110, (2,), np.float64), grip=spaces.MultiBinary(2)),
                pair=spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 4])]),
            ),
        }[obs]
        self.action_space = {
            "discrete": spaces.Discrete(3, start=-1),
            "multi": spaces.MultiDiscrete([2, 4]),
            "continuous": spaces.Box(vector(2, -1), vector(6, 1)),
            "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observe(), {}

    def observe(self):
        if self.obs_kind == "nested":
            angle = np.array([99.0 + 2 * self.cue, 100.0]) + self.np_random.normal(0, 0.1, 2)
            return {"arm": {"angle": angle, "grip": np.array([1, 0], np.int8)}, "pair": (2, np.array([1, 3]))}
        if self.obs_kind == "image":
            return np.full((38, 37, 3), [255 * self.cue, 255 - 255 * self.cue, 0], np.uint8)
        return vector(2 * self.cue - 1) if self.obs_kind == "vector" else 5 + self.cue

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.action_kind == "discrete":
            reward = float(action == [-1, 1][self.cue])
        elif self.action_kind == "multi":
            reward = float(np.mean(action == [(0, 3), (1, 1)][self.cue]))
        else:
            reward = 1 - float(np.sum(((action - [(3, 0.5), (5, -0.5)][self.cue]) / (2, 1)) ** 2))
        return self.observe(), reward, True, False, {"cue": self.cue}


class Bandit(gymnasium.Env):
    """Arm 0 pays 0 and arm 1 pays 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return vector(1), {}

    def step(self, action):
        return vector(1), float(action), True, False, {}


class Still(gymnasium.Env):
    """Nothing changes, and each step pays 1 and ends the episode."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, truncate, continuous):
        self.truncate = truncate
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return vector(1), {}

    def step(self, action):
        return vector(1), 1.0, not self.truncate, self.truncate, {}


class Drift(gymnasium.Env):
    """A noisy point near 100 that actions push, in episodes of varying length. `wild` ignores seeds."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=True, wild=False, steps=23):
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(3)
        self.continuous, self.wild, self.steps = continuous, wild, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=int.from_bytes(os.urandom(4)) if self.wild else seed)
        self.point, self.left = self.np_random.normal(size=2), self.steps
        return vector(*(100 + self.point)), {}

    def step(self, action):
        self.point += 0.3 * (action if self.continuous else action - 1) + self.np_random.normal(0, 0.1, 2)
        distance = float(np.abs(self.point).max())
        self.left -= 1
        return vector(*(100 + self.point)), -distance, distance > 2.5, self.left == 0, {}


class Numbered(gymnasium.Env):
    """Observes a name drawn at its first reset and a count that never restarts. Fails on step `at`."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, fail=None, at=30, log=None):
        self.fail, self.at, self.log, self.name, self.count = fail, at, log, None, 0

    def reset(self, *, seed=None, options=None):
        self.name = self.name or 1 + seed % 2**23
        return vector(self.name, self.count), {}

    def step(self, action):
        self.count += 1
        if self.log:
            with open(self.log, "a") as log:
                print(self.name, self.count, action, file=log)
        if self.fail == "one is slow" and self._is_the_slow_one():
            time.sleep(0.2)
        if self.count == self.at and self.fail == "raise":
            raise ValueError("the motor is on fire")
        if self.count == self.at and self.fail == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.count == self.at and self.fail == "hang":
            open("hanging", "w").close()
            time.sleep(600)
        bad = {self.fail: np.nan} if self.count == self.at else {}
        return (
            vector(self.name, bad.get("obs", self.count)),
            bad.get("reward", 0.0),
            self.count % 7 == 0,
            False,
            {},
        )

    def _is_the_slow_one(self):
        with contextlib.suppress(FileExistsError):
            os.symlink(str(self.name), "slow")
        return os.readlink("slow") == str(self.name)


class Rivals(gymnasium.Env):
    """Against `up` the point climbs and against `down` it falls, from a random start. Pays the direction."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.direction, self.steps = {"up": 1, "down": -1}[options["opponent"]], 0
        self.point = self.np_random.normal(0, 0.2, 2)
        return vector(*self.point), {}

    def step(self, action):
        self.point[0] += 0.2 * self.direction
        self.steps += 1
        return vector(*self.point), float(self.direction), self.steps == 10, False, {}


for env in (Numbered, Rivals, Counter, Lives, Match, Bandit, Still, Drift):
    gymnasium.register(f"{env.__name__}-v0", env)
