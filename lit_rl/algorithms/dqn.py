"""Deep Q-learning."""

from typing import Any

import torch
from torch.optim import Optimizer

from lit_rl.algorithms.actions import require_actions
from lit_rl.algorithms.base import Algorithm
from lit_rl.algorithms.parts import OptimizerFactory
from lit_rl.core import Count, EnvSpec, Metrics, Transitions, between, positive, whole
from lit_rl.engine import accelerated, made_of
from lit_rl.functional.losses import huber_loss
from lit_rl.functional.returns import td_target
from lit_rl.functional.schedules import linear_schedule
from lit_rl.networks import Network, QNetwork
from lit_rl.networks.critics import values_of
from lit_rl.networks.modes import evaluating
from lit_rl.networks.policies import EpsilonGreedyPolicy
from lit_rl.networks.targets import move_target, target_copy


class DQN(Algorithm):
    """DQN (Mnih et al., 2015, Algorithm 1), by default with the Double target (van Hasselt et al., 2016).

    Args:
        network: Gives the value of every action.
        optimizer: Any `torch.optim` class. By default, Adam.
        learning_rate: Its rate at the start.
        anneal_learning_rate: Lower the rate linearly to 0 over the budget.
        adam_epsilon: The constant in the default Adam's denominator.
        double: The online network chooses the next action, and the target network values it.
        huber_threshold: The error beyond which the loss grows linearly.
        max_grad_norm: The length to which the gradient is clipped.
        target_period: The updates between moves of the target network.
        target_rate: The share of the way that it then moves; 1 is a hard copy.
        epsilon_start: The chance of a random action until the warm-up has ended.
        epsilon_end: That chance once it has stopped falling.
        epsilon_fraction: The share of the budget over which it then falls linearly.
    """

    learns_from = Transitions
    policy: EpsilonGreedyPolicy

    def __init__(
        self,
        network: Network = QNetwork,
        optimizer: OptimizerFactory | None = None,
        learning_rate: float = 1e-4,
        anneal_learning_rate: bool = False,
        adam_epsilon: float = 1e-8,
        double: bool = True,
        huber_threshold: float = 1.0,
        max_grad_norm: float | None = 10.0,
        target_period: Count = 250,
        target_rate: float = 1.0,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_fraction: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(anneal_learning_rate=anneal_learning_rate, optimizer=optimizer, **kwargs)
        self.make_network = network
        self.learning_rate = positive("learning_rate", learning_rate)
        self.adam_epsilon = positive("adam_epsilon", adam_epsilon)
        self.double_target = double
        self.huber_threshold = positive("huber_threshold", huber_threshold)
        self.max_grad_norm = None if max_grad_norm is None else positive("max_grad_norm", max_grad_norm)
        self.target_period = whole("target_period", target_period)
        self.target_rate = between("target_rate", target_rate, 0, 1)
        self.epsilon_start = between("epsilon_start", epsilon_start, 0, 1)
        self.epsilon_end = between("epsilon_end", epsilon_end, 0, 1)
        self.epsilon_fraction = positive("epsilon_fraction", epsilon_fraction)

    @property
    def epsilon(self) -> float:
        return linear_schedule(
            self.epsilon_start, self.epsilon_end, self.clock.progress_since_warm_up / self.epsilon_fraction
        )

    def build(self, spec: EnvSpec) -> None:
        require_actions(self, spec, "discrete")
        self.policy = self.policy_for(spec, self.parts.actor(self.make_network, spec))
        self.network_target = target_copy(self.policy.network)

    def policy_for(self, spec: EnvSpec, network: Network) -> EpsilonGreedyPolicy:
        return EpsilonGreedyPolicy(spec, network, self.obs_clip, self.epsilon_end)

    def configure_optimizers(self) -> Optimizer:
        self.optimizer = self.parts.optimizer(self.policy.parameters(), self.learning_rate, self.adam_epsilon)
        return self.optimizer

    def start_cycle(self) -> None:
        self.before_acting()  # so that the logged ε is fresh even before the cycle's first action
        super().start_cycle()

    def annealed_optimizers(self) -> list[Optimizer]:
        return [self.optimizer]

    def before_acting(self) -> None:
        self.policy.epsilon.fill_(self.epsilon)

    @made_of("update")
    def learn(self, batch: Transitions) -> Metrics:
        metrics = self.update(batch)
        if self.engine.is_due(self.target_period, offset=1):
            move_target(self.network_target, self.policy.network, self.target_rate)
        return metrics

    @accelerated
    def update(self, batch: Transitions) -> Metrics:
        obs, next_obs = self.policy.normaliser(batch.obs), self.policy.normaliser(batch.next_obs)
        with torch.no_grad(), evaluating(self.policy, self.network_target):
            if self.double_target:
                next_action = self.policy.restrict(self.policy.network(next_obs), batch.next_obs).argmax(
                    dim=-1
                )
                next_value = values_of(self.network_target, next_obs, next_action)
            else:
                next_value = self.policy.restrict(self.network_target(next_obs), batch.next_obs).amax(dim=-1)
            target = td_target(batch.reward, next_value, batch.terminated, batch.discount)
        value = values_of(self.policy.network, obs, batch.action)
        error = value - target
        loss = huber_loss(error, batch.weight, self.huber_threshold)
        self.engine.minimize(loss, self.optimizer, self.max_grad_norm)
        self.prioritise(error.abs())
        return {"loss": loss, "value": value.mean(), "epsilon": self.policy.epsilon.clone()}
