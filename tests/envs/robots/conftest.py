import numpy as np
import pytest

from lit_rl.envs.robots import RobotsEnv


@pytest.fixture
def stage():
    """An env with robots at the given (position, heading) and cubes at the given places.

    Maps are 95 pixels of a centimetre, so that whole centimetres from a robot are centres of pixels.
    """

    def build(poses, cubes, **settings):
        env = RobotsEnv(**{"map_size": 95, "pixels_per_metre": 100, "room": "large_empty"} | settings)
        env.reset(seed=0)
        for robot, (position, heading) in zip(env.world.robots, poses, strict=True):
            robot.position, robot.heading = complex(position), heading
        env.world.cubes = [complex(cube) for cube in cubes]
        return env

    return build


@pytest.fixture
def aim():
    """The action of a staged env for a point this many centimetres ahead and to the right."""
    return lambda ahead, right=0, tool=False: tool * 95 * 95 + (47 - ahead) * 95 + 47 + right


@pytest.fixture
def play():
    """Play an episode, yielding `env.last()` before each step. The policy is random unless given."""

    def episode(env, seed, policy=None, observe=True):
        rng = np.random.default_rng(seed)
        env.reset(seed=seed)
        for agent in env.agent_iter():
            _, _, terminated, truncated, _ = last = env.last(observe)
            yield last
            if terminated or truncated:
                env.step(None)
            else:
                env.step(policy(env) if policy else rng.integers(env.action_space(agent).n))

    return episode
