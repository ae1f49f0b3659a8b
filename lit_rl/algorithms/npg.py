"""Natural policy gradients, and TRPO."""

import inspect
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.optim import Optimizer

from lit_rl.algorithms.minibatches import flatten_steps
from lit_rl.algorithms.on_policy import OnPolicyAlgorithm
from lit_rl.core import EnvSpec, Metrics, Obs, PolicyState, Rollout, at_least, one_of, positive, whole
from lit_rl.core.descriptions import unwrap_factory
from lit_rl.engine import accelerated
from lit_rl.networks import Network, StochasticActor, ValueNetwork
from lit_rl.networks.lazy import initialised
from lit_rl.networks.modes import evaluating, report_idle_dropout, update_statistics
from lit_rl.networks.outputs import shaped
from lit_rl.networks.policies import StochasticPolicy
from lit_rl.optim import HessianFree, NaturalGradient, Problem, ValueFisher, value_distribution
from lit_rl.optim.distributions import mean_kl, snapshot

OptimizerFactory = Callable[[Any], Optimizer]


def surrogate_loss(action: Tensor, advantage: Tensor) -> Callable[[Distribution], Tensor]:
    """π to -mean(Â · π(a|s) / π_old(a|s)). The first π given is π_old, which saves a pass to compute it."""
    old_log_prob = None

    def loss(distribution: Distribution) -> Tensor:
        nonlocal old_log_prob
        log_prob = distribution.log_prob(action)
        if old_log_prob is None:
            old_log_prob = log_prob.detach()
        return -(advantage * (log_prob - old_log_prob).exp()).mean()

    return loss


class NPG(OnPolicyAlgorithm):
    """Natural policy gradient (Kakade, 2001), with steps sized by KL divergence (Schulman et al., 2015).

    Args:
        actor: Gives a distribution over actions.
        critic: Gives values.
        policy_optimizer: `NaturalGradient` or any `torch.optim` class. By default, Hessian-free.
        critic_optimizer: The same choice for the critic. By default, Adam. `optimizer` overrides it.
        critic_epochs: The critic's passes over each rollout.
        critic_minibatch_size: The rows in a critic step, on each rank. By default, all of them.
        critic_fisher: A natural-gradient critic's curvature: the squared error's, or a unit Gaussian's.
        critic_weight_decay: The weight of the critic's squared parameters in its loss.
        critic_learning_rate: The rate of that default, or of `optimizer`.
        critic_target: What the critic fits: λ-returns, or plain discounted ones.
        shrink_below: Once the advantages' variance is under this share of its mean over the run, the policy's
            natural-gradient steps shrink with it. With 0, they stay full size when there is nothing to learn.
    """

    def __init__(
        self,
        actor: Network = StochasticActor,
        critic: Network = ValueNetwork,
        policy_optimizer: OptimizerFactory | None = None,
        critic_optimizer: OptimizerFactory | None = None,
        critic_epochs: int = 10,
        critic_minibatch_size: int | None = None,
        critic_fisher: ValueFisher = "mse",
        critic_weight_decay: float = 0.0,
        critic_learning_rate: float = 1e-3,
        critic_target: Literal["lambda_returns", "returns"] = "lambda_returns",
        shrink_below: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.make_actor, self.make_critic = actor, critic
        self.make_policy_optimizer = policy_optimizer or partial(NaturalGradient, curvature=HessianFree())
        self.make_critic_optimizer = None if self.parts.make_optimizer else critic_optimizer
        self.critic_learning_rate = positive("critic_learning_rate", critic_learning_rate)
        self.critic_epochs = whole("critic_epochs", critic_epochs)
        self.critic_minibatch_size = critic_minibatch_size and whole(
            "critic_minibatch_size", critic_minibatch_size
        )
        self.critic_fisher = critic_fisher
        self.target_lambda = (
            1.0
            if one_of("critic_target", critic_target, ("lambda_returns", "returns")) == "returns"
            else None
        )
        self.critic_weight_decay = at_least("critic_weight_decay", critic_weight_decay, 0)
        self.shrink_below = at_least("shrink_below", shrink_below, 0)

    def build(self, spec: EnvSpec) -> None:
        self.policy = StochasticPolicy(spec, self.parts.actor(self.make_actor, spec), self.obs_clip)
        self.critic = initialised(self.parts.critic(self.make_critic)(spec), spec)
        report_idle_dropout(self.policy, "NPG")

    def configure_optimizers(self) -> list[Optimizer]:
        self.policy_optimizer = self.optimizer_for(self.policy.network, self.make_policy_optimizer)
        self.critic_optimizer = (
            self.optimizer_for(self.critic, self.make_critic_optimizer)
            if self.make_critic_optimizer
            else self.parts.optimizer(self.critic.parameters(), self.critic_learning_rate)
        )
        return [self.policy_optimizer, self.critic_optimizer]

    def optimizer_for(self, network: nn.Module, factory: OptimizerFactory) -> Optimizer:
        kind, _ = unwrap_factory(factory)
        takes_parameters = inspect.isclass(kind) and not issubclass(kind, NaturalGradient)
        optimizer = factory(network.parameters() if takes_parameters else network)
        if isinstance(optimizer, NaturalGradient):
            if self.engine.ranks.size > 1:
                optimizer.average = self.engine.ranks.average
            if self.engine.hooks.defined:
                optimizer.on_gradients = partial(self.engine.show_gradients, optimizer)
        return optimizer

    def learn(self, rollout: Rollout) -> Metrics:
        raw_obs, action = flatten_steps((rollout.obs, rollout.action))
        # In the mode in which the policy played, or its step could not be measured.
        with self.engine.large_step(), evaluating(self.policy, self.critic):
            with torch.no_grad():
                obs = self.policy.normaliser(raw_obs)
                advantage, value_target = self.advantages(
                    rollout, self.critic_values(obs), action.is_cpu, self.target_lambda
                )
            started = time.perf_counter()
            metrics = self.update_policy(obs, raw_obs, action, advantage)
        update_statistics(self.policy, lambda: self.policy.network(obs))
        metrics["time/policy_step_seconds"] = advantage.new_tensor(time.perf_counter() - started)
        is_natural = isinstance(self.critic_optimizer, NaturalGradient)
        update, size = self.step_critic if is_natural else self.descend_critic, self.critic_minibatch_size
        self.run_epochs(
            update, (obs, value_target), size or len(action), self.critic_epochs, are_counted=False
        )
        return metrics | {"time/update_seconds": advantage.new_tensor(time.perf_counter() - started)}

    def values(self, obs: Obs, state: PolicyState) -> Tensor:
        return self.critic_values(self.policy.normaliser(obs))

    def update_policy(self, obs: Obs, raw_obs: Obs, action: Tensor, advantage: Tensor) -> Metrics:
        def actor(inputs: tuple[Obs, Any]) -> Distribution:
            return self.policy.restrict(self.policy.network(inputs[0]), inputs[1])

        inputs, surrogate = (
            (obs, raw_obs if self.policy.spec.mask else None),
            surrogate_loss(action, self.engine.standardise(advantage)),
        )
        if isinstance(self.policy_optimizer, NaturalGradient):
            share = self.kl_share(advantage)
            report = self.policy_optimizer.step(Problem(inputs, actor, surrogate, targets=action), share)
            return {"policy_loss": report.pop("loss"), "kl_share": advantage.new_tensor(share), **report}
        before = snapshot(distribution := actor(inputs))
        loss = surrogate(distribution)
        self.engine.minimize(loss, self.policy_optimizer)
        with torch.no_grad():
            return {"policy_loss": loss.detach(), "kl": mean_kl(before, actor(inputs))}

    def kl_share(self, advantage: Tensor) -> float:
        """A solved task leaves only the critic's errors as advantages, and full steps on those undo it."""
        variance, group = float(self.engine.moments(advantage)[2]), self.policy_optimizer.param_groups[0]
        count, mean = group.get("advantage_variance", (0, 0.0))  # kept there, it is saved with the optimizer
        count, mean = group["advantage_variance"] = count + 1, mean + (variance - mean) / (count + 1)
        return variance / threshold if variance < (threshold := self.shrink_below * mean) else 1.0

    def step_critic(self, batch: tuple[Obs, Tensor]) -> Metrics:
        obs, target = batch
        problem = Problem(
            obs,
            predict=lambda obs: value_distribution(self.critic_values(obs), self.critic_fisher),
            loss=lambda distribution: self.critic_loss(distribution.mean, target),
            targets=target,
        )
        assert isinstance(self.critic_optimizer, NaturalGradient)
        with self.engine.large_step(), evaluating(self.critic):
            loss = self.critic_optimizer.descend(problem)
        update_statistics(self.critic, lambda: self.critic(obs))
        return {"value_loss": loss}

    @accelerated
    def descend_critic(self, batch: tuple[Obs, Tensor]) -> Metrics:
        obs, target = batch
        loss = self.critic_loss(self.critic_values(obs), target)
        self.engine.minimize(loss, self.critic_optimizer)
        return {"value_loss": loss}

    def critic_values(self, obs: Obs) -> Tensor:
        values = self.critic(obs)
        return shaped(values, values.shape[:1], "The critic's values")

    def critic_loss(self, value: Tensor, target: Tensor) -> Tensor:
        loss = (value - target).square().mean()
        if self.critic_weight_decay:
            loss = loss + self.critic_weight_decay * sum(p.square().sum() for p in self.critic.parameters())
        return loss
