"""A new algorithm. Compilation, ranks, resuming, evaluation and export come from its base class.

lit-rl fit --config a2c.yaml
"""

from typing import Any

import torch

from lit_rl.algorithms import Algorithm
from lit_rl.algorithms.minibatches import flatten_steps
from lit_rl.core import EnvSpec, Metrics, Rollout
from lit_rl.engine import accelerated
from lit_rl.functional.returns import generalised_advantages
from lit_rl.networks import ActorCritic, Network
from lit_rl.networks.policies import ActorCriticPolicy


class A2C(Algorithm):
    """Advantage actor-critic (Mnih et al., 2016), with all envs in step.

    Args:
        network: Gives a distribution over actions and a value.
        learning_rate: Adam's rate.
        gae_lambda: 1 gives the paper's n-step returns.
        entropy_weight: The weight of the entropy bonus.
    """

    learns_from = Rollout

    def __init__(
        self,
        network: Network = ActorCritic,
        learning_rate: float = 2e-3,
        gae_lambda: float = 1.0,
        entropy_weight: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.make_network, self.learning_rate = network, learning_rate
        self.gae_lambda, self.entropy_weight = gae_lambda, entropy_weight

    def build(self, spec: EnvSpec) -> None:
        self.policy = ActorCriticPolicy(spec, self.make_network, self.obs_clip)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimizer = torch.optim.Adam(self.policy.parameters(), self.learning_rate)
        return self.optimizer

    @accelerated
    def learn(self, rollout: Rollout) -> Metrics:
        obs, action, next_obs = flatten_steps((rollout.obs, rollout.action, rollout.next_obs))
        distribution, value = self.policy(obs)
        with torch.no_grad():
            values = (each.view_as(rollout.reward) for each in (value, self.policy(next_obs)[1]))
            endings = rollout.terminated, rollout.truncated
            advantage = generalised_advantages(
                rollout.reward, *values, *endings, self.discount, self.gae_lambda
            ).flatten()
            target = value + advantage
        policy_loss = -(advantage * distribution.log_prob(action)).mean()
        value_loss = (value - target).square().mean()
        entropy = distribution.entropy().mean()
        loss = policy_loss + 0.5 * value_loss - self.entropy_weight * entropy
        self.engine.minimize(loss, self.optimizer, max_grad_norm=0.5)
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
