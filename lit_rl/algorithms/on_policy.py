"""What algorithms that learn from rollouts share: advantages, and epochs of minibatches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import optree
import torch
from torch import Tensor

from lit_rl.algorithms.base import Algorithm
from lit_rl.algorithms.minibatches import Minibatches, flatten_steps
from lit_rl.algorithms.statistics import unpacked
from lit_rl.core import Metrics, Obs, PolicyState, Rollout, between
from lit_rl.core.nests import leaves
from lit_rl.functional.returns import generalised_advantages, next_values
from lit_rl.networks.normalisers import RewardScaler


class OnPolicyAlgorithm(Algorithm):
    """A subclass also writes `values`.

    Args:
        gae_lambda: λ, which trades the advantages' bias for variance.
        normalise_rewards: Divide rewards by the running standard deviation of the discounted return.
    """

    learns_from = Rollout
    _envs = 1  # in the rollout that is being learned from

    def __init__(self, gae_lambda: float = 0.95, normalise_rewards: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gae_lambda = between("gae_lambda", gae_lambda, 0, 1)
        self.reward_scaler = RewardScaler() if normalise_rewards else None

    def values(self, obs: Obs, state: PolicyState) -> Tensor:
        """The `[batch]` values of raw observations."""
        raise NotImplementedError

    def forget_units(self) -> None:
        super().forget_units()
        self._minibatches: dict[object, Minibatches[Any]] = {}

    def learn_from_rollout(self, rollout: Rollout) -> None:
        self._envs = rollout.reward.shape[1]
        super().learn_from_rollout(rollout)

    @torch.no_grad()
    def advantages(
        self, rollout: Rollout, value: Tensor, is_sparing: bool, target_lambda: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """Advantages and λ-returns, from the value of each `obs`, all `[row]`.

        The returns have the advantages' λ unless they are given their own.

        Being sparing reuses those values for each `next_obs` that was acted on, which no graph can do.
        """
        reward, value = rollout.reward, value.view_as(rollout.reward)
        if self.reward_scaler is not None:
            reward = self.reward_scaler(reward, rollout.running_return, self.engine.moments)
        if is_sparing:
            next_value = next_values(rollout, value, self.values)
        else:
            next_value = self.values(*flatten_steps((rollout.next_obs, rollout.next_state))).view_as(reward)
        endings = rollout.terminated, rollout.truncated
        estimate = partial(generalised_advantages, reward, value, next_value, *endings, self.discount)
        advantage = estimate(self.gae_lambda)
        target = value + (advantage if target_lambda is None else estimate(target_lambda))
        return advantage.flatten(), target.flatten()

    def run_epochs[Batch](
        self,
        update: Callable[[Batch], Metrics],
        rows: Batch,
        size: int,
        epochs: int,
        until: Callable[[Metrics], bool] | None = None,
        are_counted: bool = True,
    ) -> None:
        """Takes `update` on shuffled minibatches of `size` rows, and logs its metrics.

        Args:
            until: Ends the epochs early, given the metrics of the latest minibatch.
            are_counted: Each call of `update` is an update on the clock.
        """
        count = len(leaves(rows)[0])
        span = min(self.policy.sequence_length, count)
        size = max(min(size, count) // span, 1) * span
        key = update, epochs, optree.tree_structure(rows), *(leaf.shape[1:] for leaf in leaves(rows))  # type: ignore[arg-type]
        kept = self._minibatches.get(key)
        if kept is None or kept.size != size or kept.capacity < count:
            capacity = count if kept is None else count + count // 4  # a team's rollouts vary in length
            owner = self.routine_prefix, self.metric_prefix
            kept = self._minibatches[key] = Minibatches(
                update, rows, capacity, size, epochs, are_counted, owner
            )
        epoch = kept.deal(rows, span, self._envs)
        for units in [epoch * epochs] if until is None else [epoch[:1]] * (len(epoch) * epochs):
            self.take_updates(units)
            if until is not None and until(unpacked(self.cycle_metrics[-1], self.metric_prefix)):
                break
