"""The opponents of `TwoPlayerEnv`: random play, scripts, functions and saved policies."""

import copy
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from lit_rl.core import PolicyState
from lit_rl.core.import_paths import import_named
from lit_rl.core.spec import ACTION_MASK, TeamSpec
from lit_rl.envs.adapters.spaces import env_spec
from lit_rl.errors import SetupError


class Opponent(ABC):
    """A scripted player. To be named by its import path, a subclass must need no arguments."""

    def reset(self) -> None:  # noqa: B027
        """Called before each game, for a script that remembers earlier moves."""

    @abstractmethod
    def act(self, obs: Any, random: np.random.Generator) -> Any:
        """The action for the opponent's own observation. Draw only from `random`, so that seeds repeat."""


class Side(NamedTuple):
    """What one of the two players sees and can do."""

    observation_space: spaces.Space
    action_space: spaces.Space


class _RandomOpponent(Opponent):
    def __init__(self, action_space: spaces.Space) -> None:
        self.space = copy.deepcopy(action_space)  # reseeding must not disturb the player's own space

    def act(self, obs: Any, random: np.random.Generator) -> Any:
        mask = mask_in(obs)
        if isinstance(self.space, spaces.Discrete):
            legal = np.arange(self.space.n) if mask is None else np.flatnonzero(mask)
            return int(self.space.start + legal[random.integers(len(legal))])
        self.space.seed(int(random.integers(2**31)))
        return self.space.sample(mask)


class _FunctionOpponent(Opponent):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            inspect.signature(function).bind("obs", "random")
            self.takes_random = True
        except TypeError, ValueError:
            self.takes_random = False

    def act(self, obs: Any, random: np.random.Generator) -> Any:
        return self.function(obs, random) if self.takes_random else self.function(obs)


class PolicyPlayer(Opponent):
    """A single agent's policy, or a team's, in one seat of the game."""

    def __init__(self, policy: Any, agent: Any, samples: bool) -> None:
        self.policy = policy.member_for(agent) if isinstance(policy.spec, TeamSpec) else policy
        self.samples = samples
        self.reset()

    def reset(self) -> None:
        self.state: PolicyState = {}

    def act(self, obs: Any, random: np.random.Generator) -> Any:
        spec, mask = self.policy.acting_spec, None
        if spec.has_mask_beside_obs:  # the game gives it in `info`, from where `TwoPlayerEnv` has moved it
            is_whole = isinstance(spec.obs, dict) and spec.obs.keys() <= obs.keys()
            obs, mask = obs if is_whole else obs["observation"], obs[ACTION_MASK]
        with torch.random.fork_rng(devices=[], enabled=self.samples):
            if self.samples:
                torch.default_generator.manual_seed(int(random.integers(2**62)))
            action, self.state = self.policy.act_from(self.state, obs, mask, self.samples)
        return action

    def fits(self, side: Side) -> bool:
        actions = env_spec(*side, "float32").action
        try:
            action = self.act(copy.deepcopy(side.observation_space).sample(), np.random.default_rng(0))
        except SetupError, KeyError, AttributeError, IndexError:
            return False
        self.reset()
        return self.policy.spec.action == actions and np.shape(action) == actions.shape


def load_policy(name: str | Path) -> Any:
    # Policies lie in a layer above envs, so this one is reached only through the public function.
    return importlib.import_module("lit_rl").load_policy(name)


def named_opponent(
    name: str | Path, agent: Any, side: Side, samples: bool, load: Callable[[Any], Any]
) -> Opponent:
    """A name may come from a checkpoint, so the only code that it can select is an `Opponent` subclass."""
    if name == "random":
        return _RandomOpponent(side.action_space)
    if Path(name).expanduser().exists():
        policy = load(name)
        has_seat = len(policy.spec.groups) == 1 or any(
            str(agent) in own for own in policy.spec.agents.values()
        )
        seat = agent if len(policy.spec.groups) > 1 else None
        if not (has_seat and (player := PolicyPlayer(policy, seat, samples)).fits(side)):
            raise SetupError(f"The policy in {name} has other observations or actions than this opponent.")
        return player
    if _is_opponent_class(found := import_named(str(name))):
        return as_opponent(found)
    raise SetupError(
        f"There is no opponent {str(name)!r}. Give 'random', a run folder, a checkpoint, "
        "or the import path of a subclass of lit_rl.envs.two_player.Opponent."
    )


def as_opponent(opponent: Any) -> Opponent:
    if isinstance(opponent, Opponent):
        return opponent
    if _is_opponent_class(opponent):
        try:
            return opponent()
        except TypeError as error:
            raise SetupError(f"Cannot make the opponent {opponent.__name__}: {error}") from error
    if callable(opponent):
        return _FunctionOpponent(opponent)
    raise SetupError(f"An opponent is a name, a path, an Opponent or a function, not {opponent!r}.")


def _is_opponent_class(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, Opponent)


def mask_in(obs: Any) -> Any:
    return obs.get(ACTION_MASK) if isinstance(obs, Mapping) else None
