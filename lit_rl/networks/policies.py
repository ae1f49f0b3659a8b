"""Policies: all that acting needs, in one module that collection, evaluation and deployment share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.core import EnvSpec, Obs
from lit_rl.core.batches import to_tensors
from lit_rl.core.descriptions import RemembersArguments, describe
from lit_rl.core.spec import stack_observations
from lit_rl.functional.distributions import draw, perturb
from lit_rl.networks.layers import only_legal
from lit_rl.networks.normalisers import ObsNormaliser

Network = Callable[[EnvSpec], nn.Module]


class Policy(RemembersArguments, nn.Module):
    """A normaliser and a network. Subclasses say how to act on the network's output.

    Args:
        network: Builds the network from the spec.
        obs_clip: Normalise observations and clip them to this size; None leaves them raw.
    """

    def __init__(self, spec: EnvSpec, network: Network, obs_clip: float | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.normaliser = nn.Identity() if obs_clip is None else ObsNormaliser(spec.obs, obs_clip)
        self.network = network(spec)

    def forward(self, obs: Obs) -> Any:
        """The network's output for a batch of raw observations."""
        return self.network(self.normaliser(obs))

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        """A batch of actions to learn from, and any notes on them that the learner needs."""
        raise NotImplementedError

    def greedy(self, obs: Obs) -> Tensor:
        """A batch of best actions."""
        raise NotImplementedError

    @torch.no_grad()
    def greedy_array(self, obs: Any) -> np.ndarray:
        """`greedy` on NumPy arrays."""
        return self.greedy(to_tensors(obs, next(self.parameters()).device)).numpy(force=True)

    def act(self, obs: Any) -> Any:
        """The env-ready greedy action for one observation as the env gives it."""
        return self.spec.action.to_env(self.greedy_array(stack_observations(self.spec.obs, [obs])))[0]

    def description(self) -> dict[str, Any]:
        """How to build this policy again from its spec, as primitives."""
        settings = {name: value for name, value in self.arguments.items() if name != "spec"}
        return describe(partial(type(self), **settings), strict=True)


class StochasticPolicy(Policy):
    """For a network that gives a distribution."""

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        return draw(self(obs)), {}

    def greedy(self, obs: Obs) -> Tensor:
        return self(obs).mode


class ActorCriticPolicy(Policy):
    """For a network that gives a distribution and a value."""

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        # Where the actor can run alone, it is cheaper to take the notes for a whole rollout at once.
        if (actor := getattr(self.network, "separate_actor", None)) is not None:
            return draw(actor(self.normaliser(obs))), {}
        return self.take_notes(obs)

    def take_notes(self, obs: Obs, action: Tensor | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """The action, drawn now unless it is given, with its log-probability and the observation's value."""
        distribution, value = self(obs)
        action = draw(distribution) if action is None else action
        return action, {"log_prob": distribution.log_prob(action), "value": value}

    def greedy(self, obs: Obs) -> Tensor:
        return self(obs)[0].mode


class DeterministicPolicy(Policy):
    """For a network that gives actions in [-1, 1]; explores with Gaussian noise."""

    def __init__(self, spec: EnvSpec, network: Network, obs_clip: float | None, noise: float) -> None:
        super().__init__(spec, network, obs_clip)
        self.noise = noise

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        return perturb(self(obs), self.noise), {}

    def greedy(self, obs: Obs) -> Tensor:
        return self(obs)


class EpsilonGreedyPolicy(Policy):
    """For a network that gives action values; explores uniformly with probability `epsilon`."""

    epsilon: Tensor

    def __init__(self, spec: EnvSpec, network: Network, obs_clip: float | None = None) -> None:
        super().__init__(spec, network, obs_clip)
        self.register_buffer("epsilon", torch.ones(()), persistent=False)
        self._epsilon = 1.0

    def set_epsilon(self, epsilon: float) -> None:
        if epsilon != self._epsilon:  # for most of a run it stands still
            self._epsilon = epsilon
            self.epsilon.fill_(epsilon)

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        values = self(obs)
        coin, pick = torch.rand(2, len(values), device=values.device)
        if self.spec.has_action_mask:
            random_action = only_legal(torch.rand_like(values), obs, has_mask=True).argmax(dim=-1)
        else:
            random_action = (pick * values.shape[-1]).long().clamp(max=values.shape[-1] - 1)
        return torch.where(coin < self.epsilon, random_action, values.argmax(dim=-1)), {}

    def greedy(self, obs: Obs) -> Tensor:
        return self(obs).argmax(dim=-1)
