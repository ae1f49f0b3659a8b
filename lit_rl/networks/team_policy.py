"""The policies of a team's groups."""

from dataclasses import replace
from typing import Any

from torch import nn

from lit_rl.core import SOLO, PolicyState, TeamSpec
from lit_rl.core.descriptions import describe
from lit_rl.errors import SetupError
from lit_rl.networks.policy import Policy


class TeamPolicy(nn.Module):
    """One policy for each group of agents.

    Args:
        members: Each group's policy, or what builds it from the group's spec.
    """

    def __init__(self, spec: TeamSpec, members: dict[str, Any]) -> None:
        super().__init__()
        self.spec = spec
        self.members: dict[str, Policy] = {
            group: member if isinstance(member, Policy) else member(spec.groups[group])
            for group, member in members.items()
        }
        self.policies = nn.ModuleList(self.members.values())  # a group's name may be any text
        self.acting_spec = replace(
            spec, groups={name: each.acting_spec for name, each in self.members.items()}
        )
        self._states: dict[str, PolicyState] = {}

    def act(self, obs: Any, agent: Any = None, action_mask: Any = None, sample: bool = False) -> Any:
        """The env-ready action of an agent, or of a group. With one group, `agent` may be left out.

        Policies with memory keep a state for each name that they are called with, until `reset`.
        """
        name = str(agent)
        state = self._states.get(name, {})
        action, self._states[name] = self.member_for(agent).act_from(state, obs, action_mask, sample)
        return action

    def reset(self, agent: Any = None) -> None:
        """Makes `act` forget, for a new episode: for one agent, or for all."""
        self._states = {
            name: own for name, own in self._states.items() if agent is not None and name != str(agent)
        }

    def member_for(self, agent: Any) -> Policy:
        for group, agents in self.spec.agents.items():
            if str(agent) in (group, *agents) or (agent is None and len(self.members) == 1):
                return self.members[group]
        raise SetupError(f"act needs one of these groups, or an agent of one: {', '.join(self.members)}.")

    def description(self) -> dict[str, Any]:
        members = {group: member.description() for group, member in self.members.items()}
        return describe(type(self)) | {"arguments": {"members": members}}


def policies_by_group(policy: Policy | TeamPolicy) -> dict[str, Policy]:
    return policy.members if isinstance(policy, TeamPolicy) else {SOLO: policy}
