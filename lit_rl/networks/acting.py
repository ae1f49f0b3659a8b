"""Plays a policy on host envs, and keeps its state for each agent."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lit_rl.core import SOLO, HostObs, PolicyState, SavedState, Step, TeamStep
from lit_rl.core.nests import assign, map_leaves, to_device, to_tensors
from lit_rl.core.steps import by_group
from lit_rl.networks.policy import Policy
from lit_rl.networks.team_policy import TeamPolicy, policies_by_group


class SlotStates:
    """The state of each slot, which is one agent in one env, for each group."""

    def __init__(self, first: dict[str, PolicyState]) -> None:
        self.first, self.states = first, map_leaves(torch.Tensor.clone, first)

    def get(self, group: str, slots: np.ndarray) -> PolicyState:
        return {key: part[slots] for key, part in self.states[group].items()}

    def put(self, group: str, slots: np.ndarray, state: PolicyState) -> None:
        for key, part in state.items():
            self.states[group][key][slots] = part

    def follow(self, step: Step | TeamStep) -> None:
        """Starts anew the slots whose episodes this step has ended."""
        if not any(self.states.values()):
            return
        if isinstance(step, Step):
            ended = [(SOLO, step.starts_episode.nonzero()[0])]
        else:
            ended = [(each.group, each.slots[each.terminated | each.truncated]) for each in step.closed]
        for group, slots in ended:
            if len(slots):
                self.put(group, slots, {key: part[slots] for key, part in self.first[group].items()})

    def load_state_dict(self, saved: SavedState, device: torch.device) -> None:
        assign(self.states, slice(None), to_device(saved, device))


class Acting:
    """A policy's greedy or sampled play in so many envs."""

    def __init__(self, policy: Policy | TeamPolicy, count: int, sample: bool = False) -> None:
        self.is_team, self.sample = isinstance(policy, TeamPolicy), sample
        self.members = policies_by_group(policy)
        self.slots = np.arange(count)
        self.states = SlotStates(
            {
                group: member.acting_state(count * policy.spec.agents_in(group))
                for group, member in self.members.items()
            }
        )
        self.follow: Callable[[Step | TeamStep], None] = self.states.follow

    def actions(self, obs: Any) -> Any:
        """For what the envs wait on, as their `step` takes them."""
        return by_group(obs, self._choose) if self.is_team else self._choose(SOLO, obs, self.slots)

    @torch.no_grad()
    def _choose(self, group: str, obs: HostObs, slots: np.ndarray) -> np.ndarray:
        policy = self.members[group]
        tensors = to_tensors(obs, policy.normaliser.one.device)
        action, state = policy.choose(tensors, self.states.get(group, slots), self.sample)
        self.states.put(group, slots, state)
        return action.numpy(force=True)
