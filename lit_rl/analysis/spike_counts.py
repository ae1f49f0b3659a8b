"""What a spiking actor's neurons do over an evaluation."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from lit_rl.core import SOLO, HostObs
from lit_rl.core.nests import leaves, map_leaves, to_tensors
from lit_rl.core.random_state import separate_random_state
from lit_rl.networks import Policy, SpikingActor, TeamPolicy
from lit_rl.networks.modes import evaluating
from lit_rl.networks.team_policy import policies_by_group

STEPS_AT_ONCE = 64


class SpikeCounts:
    """Means over all the observations that it is shown. It has none for a policy that does not spike."""

    def __init__(self, policy: Policy | TeamPolicy) -> None:
        self.members: dict[str, Any] = {
            group: member
            for group, member in policies_by_group(policy).items()
            if hasattr(member.network, "diagnostics")
            and any(isinstance(each, SpikingActor) for each in member.modules())
        }
        self.waiting: dict[str, list[HostObs]] = {group: [] for group in self.members}
        self.totals: dict[str, float] = {}
        self.rows: Counter[str] = Counter()

    def see(self, obs: Any) -> None:
        """What the envs wait on: observations, or a team's turns."""
        for group, own, *_ in obs if isinstance(obs, list) else [(SOLO, obs)]:
            if group in self.members:
                self.waiting[group].append(map_leaves(np.copy, own))
                if len(self.waiting[group]) == STEPS_AT_ONCE:
                    self._count(group)

    def means(self) -> dict[str, float]:
        for group in self.members:
            if self.waiting[group]:
                self._count(group)
        return {name: total / self.rows[name] for name, total in self.totals.items()}

    @torch.no_grad()
    def _count(self, group: str) -> None:
        policy, batch = (
            self.members[group],
            map_leaves(lambda *rows: np.concatenate(rows), *self.waiting[group]),
        )
        self.waiting[group], rows = [], len(leaves(batch)[0])
        with separate_random_state(0), evaluating(policy):
            found = policy.network.diagnostics(
                policy.normaliser(to_tensors(batch, policy.normaliser.one.device))
            )
        for key, value in found.items():
            name = f"{group}/{key.removeprefix('spiking/')}".removeprefix("/")
            self.totals[name] = self.totals.get(name, 0.0) + rows * float(value)
            self.rows[name] += rows
