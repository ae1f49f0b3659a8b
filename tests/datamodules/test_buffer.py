import io
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.core import ArraySpec, DiscreteActions, EnvSpec, Step
from lit_rl.datamodules import Prioritised
from lit_rl.datamodules.buffer import ReplayBuffer
from lit_rl.datamodules.priorities import Priorities
from lit_rl.envs import EnvSource

TWO = DiscreteActions((), (2,), (0,))


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 9), st.integers(0, 999))
def test_the_buffer_returns_exactly_what_was_added_whatever_the_env_does(depth, envs, rows, seed):
    random = np.random.default_rng(seed)
    spec = EnvSpec(ArraySpec((depth, 2), "uint8", frames=depth), TWO)

    def follow(stack):
        """Mostly a shift by one frame, sometimes one frame repeated, sometimes anything."""
        new = random.integers(3, size=(depth, 2), dtype=np.uint8)
        return [np.concatenate([stack[1:], new[:1]]), new[[0] * depth], new][
            random.choice(3, p=[0.7, 0.15, 0.15])
        ]

    buffer, added = ReplayBuffer(spec, rows * envs, envs), {}
    obs = np.zeros((envs, depth, 2), np.uint8)
    for time in range(50):
        next_obs, ended = np.array([follow(stack) for stack in obs]), random.random(envs) < 0.3
        after = np.array(
            [follow(stack) if end else stack for stack, end in zip(next_obs, ended, strict=True)]
        )
        buffer.add(
            obs, np.zeros(envs, int), Step(next_obs, np.zeros(envs), ended, np.zeros(envs, bool), after, [])
        )
        added |= {time % rows * envs + env: (obs[env], next_obs[env]) for env in range(envs)}
        obs = after
        if time % 17 == 3:
            saved, buffer = through_a_file(buffer.state_dict()), ReplayBuffer(spec, rows * envs, envs)
            buffer.load_state_dict(saved)
        stored_obs, _, _, stored_next, _, _ = buffer.gather(np.array(list(added)), 1, 0.9)
        np.testing.assert_array_equal(np.stack([stored_obs, stored_next], axis=1), list(added.values()))


def counting_buffer(steps, capacity, terminated=(), truncated=()):
    """Step t goes from t to t + 1 and pays 10 ** t."""
    buffer = ReplayBuffer(EnvSpec(ArraySpec((1,)), TWO), capacity, envs=1)
    for time in range(steps):
        obs = np.float32([[time]])
        flags = np.array([time in terminated]), np.array([time in truncated])
        buffer.add(obs, np.zeros(1, int), Step(obs + 1, np.array([10.0**time]), *flags, obs + 1, []))
    return buffer


def test_n_step_returns_stop_at_endings_and_at_the_newest_step():
    buffer = counting_buffer(7, capacity=10, terminated=[3], truncated=[4])
    _, _, reward, next_obs, terminated, discount = buffer.gather(np.arange(7), steps=3, discount=0.5)
    assert reward.tolist() == [31, 310, 600, 1e3, 1e4, 6e5, 1e6]
    assert next_obs.ravel().tolist() == [3, 4, 4, 4, 5, 7, 7]
    assert terminated.tolist() == [False, True, True, True, False, False, False]
    assert discount.tolist() == [0.125, 0.125, 0.25, 0.5, 0.5, 0.25, 0.5]


def test_n_step_returns_wrap_around_the_ring_but_not_into_old_steps():
    obs, _, reward, next_obs, _, _ = counting_buffer(4, capacity=3).gather(
        np.array([2, 0]), steps=3, discount=1.0
    )
    assert (obs.ravel().tolist(), reward.tolist(), next_obs.ravel().tolist()) == (
        [2, 3],
        [1100, 1000],
        [4, 4],
    )


def test_n_step_returns_do_not_cross_a_restart():
    buffer = counting_buffer(1, capacity=5)
    buffer.cut_episodes()
    obs, no = np.float32([[50]]), np.array([False])
    buffer.add(obs, np.zeros(1, int), Step(obs + 1, np.array([7.0]), no, no, obs + 1, []))
    obs, _, reward, next_obs, _, _ = buffer.gather(np.arange(2), steps=2, discount=1.0)
    assert (obs.ravel().tolist(), reward.tolist(), next_obs.ravel().tolist()) == ([0, 50], [1, 7], [1, 51])


def test_atari_steps_take_little_more_than_one_frame_each_and_memory_stays_flat():
    random = np.random.default_rng(0)
    with closing(EnvSource("Breakout-v5", episodic_life=True).make(2)) as envs:
        buffer, obs = ReplayBuffer(envs.spec, 600, 2), envs.reset([1, 2])
        for _ in range(900):
            step = envs.step(action := envs.spec.action.uniform(random, 2))
            buffer.add(obs, action, step)
            last, obs = obs, step.obs
    np.testing.assert_array_equal(buffer.obs(buffer.newest(1)), last)
    assert 600 < buffer.stores[0].slots < 1.06 * 600
    assert ReplayBuffer.bytes_per_step(envs.spec, "float32") * 1e6 < 7.5e9


def test_priorities_of_1_and_3_survive_saving():
    settings = Prioritised(alpha=1, beta=1, epsilon=1e-12)
    saved, loaded = Priorities(settings, 5000), Priorities(settings, 5000)
    saved.update(np.array([7, 4321]), np.array([1.0, -3.0]))
    loaded.load_state_dict(through_a_file(saved.state_dict()))
    index, weight = loaded.sample(np.random.default_rng(0), 20_000, progress=0)
    assert set(index) == {7, 4321}
    assert np.mean(index == 7) == pytest.approx(0.25, abs=0.015)
    np.testing.assert_allclose(weight, np.where(index == 7, 1, 1 / 3))


def test_new_transitions_get_the_highest_priority_and_beta_rises_to_1():
    priorities = Priorities(Prioritised(alpha=0.5, beta=0.5, epsilon=1e-12), 3)
    priorities.update(np.array([0, 1]), np.array([1.0, 256.0]))
    priorities.add(np.array([2]))
    for progress, expected in [(0, 1 / 4), (0.5, 1 / 8), (1, 1 / 16)]:
        index, weight = priorities.sample(np.random.default_rng(0), 500, progress)
        np.testing.assert_allclose(weight, np.where(index == 0, 1, expected))
