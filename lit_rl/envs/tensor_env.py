"""The base class of envs that are written in pure torch."""

import gymnasium
import torch
from torch import Tensor, nn

from lit_rl.core import Obs


class TensorEnv[State](nn.Module):  # a state is a tensor, or a dict or tuple of them, all `[env, ...]`
    """Three functions of a batch of states, which are compiled together with acting and storing.

    They must change nothing, and read no tensor's value in Python. Draw random numbers with torch's own
    functions, and keep constant tensors in buffers. Resets, the time limit and saving are done for you.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None

    def initial_state(self, count: int, device: torch.device) -> State:
        raise NotImplementedError

    def transition(self, state: State, action: Tensor) -> tuple[State, Tensor, Tensor]:
        """The next state, the `[env]` reward, and whether each env has terminated."""
        raise NotImplementedError

    def observe(self, state: State) -> Obs:
        raise NotImplementedError
