"""The steps of one rollout, in tensors that are filled again for each."""

from typing import Any

import torch
from torch import Tensor

from lit_rl.core import Decision, EnvSpec, Obs, PolicyState, Rollout, Step, TensorStep
from lit_rl.core.memory import zeros
from lit_rl.core.nests import assign, map_leaves
from lit_rl.datamodules.storage.uploads import Uploads
from lit_rl.functional.returns import running_returns


class RolloutStorage:
    """Holds each observation once. `like` is any decision for these envs, which shows its shapes and types.

    Attributes:
        obs: By step, what was acted on; then what will be next; then by step, any final observations.
        cursor: The step that the next decision belongs to.
        carried_return: What each env's episode brings into the next rollout's running return.
    """

    def __init__(self, spec: EnvSpec, steps: int, like: Decision, float_type: str, uploads: Uploads) -> None:
        self.steps, self.envs, device = steps, len(like.action), uploads.device
        self.obs = spec.zeros(2 * steps + 1, self.envs, device=device)
        self.decisions = map_leaves(lambda leaf: leaf.new_zeros(steps, *leaf.shape), (like.state, like))
        self.reward = zeros((steps, self.envs), float_type, device)
        self.flags = [zeros((steps, self.envs), "bool", device) for _ in range(4)]
        self.is_reset = self.flags[-1]
        self.cursor = zeros((1,), "int64", device)
        self.carried_return = zeros((self.envs,), float_type, device)
        self._tensors = self.obs, self.reward, *self.flags
        self._arrays = uploads.writer(self._tensors)

    def add_decision(self, obs: Obs, state: PolicyState, decision: Decision) -> Tensor:
        """Returns the step's row."""
        row = self.cursor.clone()
        assign(self.obs, row, obs)
        chosen = state, decision
        map_leaves(
            lambda column, values: assign(column, row, values.to(column.dtype)), self.decisions, chosen
        )
        self.cursor.add_(1)
        return row

    def add_outcome(self, row: int | Tensor, step: Step | TensorStep) -> None:
        columns: Any = self._tensors if isinstance(step, TensorStep) else self._arrays
        obs, reward, terminated, truncated, has_final, is_reset = columns
        reward[row], terminated[row], truncated[row] = step.reward, step.terminated, step.truncated
        if step.next_obs is not step.obs:
            assign(obs, row + self.steps + 1, step.next_obs)
            has_final[row] = step.terminated | step.truncated
        if step.is_reset is not None:
            is_reset[row] = step.is_reset

    def take(
        self, steps: int, last_obs: Obs, discount: float, clips_rewards: bool, fills_resets: bool
    ) -> Rollout:
        """A copy of the first so many steps. The storage is then empty."""
        assign(self.obs, steps, last_obs)
        terminated, truncated, has_final, is_reset = (flag[:steps].clone() for flag in self.flags)
        reward = self.reward[:steps].sign() if clips_rewards else self.reward[:steps]
        running_return = self._running_return(reward, terminated | truncated, discount)
        row = torch.arange(steps * self.envs, device=reward.device)
        next_row = row + torch.where(has_final.view(-1), self.steps + 1, 1) * self.envs
        source = _stand_ins(is_reset.view(-1)) if fills_resets else row

        def rows(columns: Any, index: Tensor = source) -> Any:
            return map_leaves(
                lambda leaf: leaf.flatten(0, 1).index_select(0, index).unflatten(0, (steps, -1)), columns
            )

        terminated, (state, decision) = rows(terminated), rows(self.decisions)
        truncated = rows(truncated) | (is_reset & ~terminated)
        next_obs = rows(self.obs, next_row.index_select(0, source))
        for emptied in (self.cursor, *self.flags[2:]):
            emptied.zero_()
        outcome = rows(reward), next_obs, terminated, truncated, rows(running_return)
        return Rollout(rows(self.obs), decision.action, *outcome, decision.extras, state, decision.state)

    def cut_episodes(self) -> None:
        self.carried_return.zero_()

    def _running_return(self, reward: Tensor, ended: Tensor, discount: float) -> Tensor:
        carries = discount * (~ended).to(reward.dtype)
        term = torch.cat([reward[:1] + self.carried_return, reward[1:]])
        running = running_returns(term, carries)
        self.carried_return.copy_(carries[-1] * running[-1])
        return running


def _stand_ins(is_reset: Tensor) -> Tensor:
    """Each row's own number, or for a step spent on a reset, that of a true transition drawn at random.

    Such a step follows an ending. Cut off after itself too, its stand-in is an on-policy episode of one step,
    which every algorithm can learn from as it is.
    """
    true_before = (~is_reset).cumsum(dim=0)
    drawn = torch.randint(2**62, is_reset.shape, device=is_reset.device) % true_before[-1].clamp(min=1)
    stand_in = torch.searchsorted(true_before, drawn + 1).clamp(max=len(is_reset) - 1)
    return torch.where(is_reset, stand_in, torch.arange(len(is_reset), device=is_reset.device))
