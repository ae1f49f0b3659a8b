"""One actor of a pool, and the memory that it shares with the learner."""

import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optree
import torch
from torch import Tensor, nn

from lit_rl.core import Envs, EnvSpec, Episode
from lit_rl.core.nests import CPU, map_leaves, to_tensors
from lit_rl.datamodules.collectors.random_play import RandomPlay
from lit_rl.datamodules.collectors.stepper import Stepper


def shared_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """In memory that forked processes share. It has no name, so it cannot outlive them."""
    size = math.prod(shape)
    return np.frombuffer(mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1)), dtype, size).reshape(shape)


def acting_state(policy: nn.Module) -> list[Tensor]:
    """Weights, normaliser moments and schedules such as ε."""
    return [tensor.detach() for tensor in (*policy.parameters(), *policy.buffers())]


class Mailbox:
    """Carries weights to an actor and one chunk of steps back. Only one side has it at a time.

    Attributes:
        rows: For each step, views of `obs`, `action`, `next_obs`, `reward`, the two endings, and `is_reset`.
    """

    def __init__(self, spec: EnvSpec, policy: nn.Module, steps: int, envs: int, float_type: str) -> None:
        def column(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            return shared_array((steps, envs, *shape), dtype)

        obs, next_obs = (
            map_leaves(lambda leaf: column(leaf.shape, leaf.dtype), spec.stored_obs) for _ in range(2)
        )
        action, reward = column(*spec.action.layout(float_type)), column((), float)
        columns: Any = obs, action, next_obs, reward, *(column((), bool) for _ in range(3))
        self.rows: list[Any] = [optree.tree_map(lambda leaf, at=at: leaf[at], columns) for at in range(steps)]
        self.weights = [
            torch.from_numpy(shared_array(tensor.shape, tensor.numpy().dtype))
            for tensor in acting_state(policy)
        ]


class Order(NamedTuple):
    """The learner's request for a chunk.

    Attributes:
        random_steps: How many of the first steps take uniformly random actions.
        new_version: The learner's update count when it put weights into the mailbox; None if it did not.
        env_steps: The run's, if the actor cannot tell them from its own.
    """

    mailbox: int
    steps: int
    random_steps: int
    random_play: RandomPlay
    seed: int
    new_version: int | None
    env_steps: int | None


class Actor(Stepper):
    """Plays its own envs with its own copy of the policy, on the CPU."""

    def __init__(
        self, make_envs: Callable[[], Envs], first: int, policy: Any, mailboxes: list[Mailbox]
    ) -> None:
        super().__init__(make_envs(), first)
        self.policy, self.mailboxes, self.version = policy.eval(), mailboxes, 0
        self.weights = acting_state(policy)

    @torch.no_grad()
    def fill(self, order: Order) -> tuple[int, list[list[Episode]]]:
        """Returns the version of the weights that played, and the episodes that ended on each step."""
        mailbox, episodes = self.mailboxes[order.mailbox], []
        if order.new_version is not None:
            torch._foreach_copy_(self.weights, mailbox.weights)
            self.version = order.new_version
        if order.env_steps is not None:
            self.envs.env_steps = order.env_steps
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(order.seed)
            for step, row in enumerate(mailbox.rows[: order.steps]):
                obs = to_tensors(before := self.obs, CPU)
                if step < order.random_steps:
                    action = order.random_play.actions(self.envs.spec, obs, order.random_steps - step - 1)
                else:
                    action = self.policy.decide(obs, {}).action
                self.send(action.numpy())
                outcome, _ = self.receive()
                is_reset = False if outcome.is_reset is None else outcome.is_reset
                map_leaves(np.copyto, row, (before, self.action, *outcome[:4], is_reset))
                episodes.append(outcome.episodes)
        return self.version, episodes
