"""Twin Delayed DDPG."""

from typing import Any

import torch

from lit_rl.algorithms.actions import require_actions
from lit_rl.algorithms.base import Algorithm
from lit_rl.core import EnvSpec, Metrics, Obs, Transitions, at_least, between, positive, whole
from lit_rl.engine import accelerated, made_of
from lit_rl.functional.distributions import perturb
from lit_rl.functional.losses import critics_loss, saturation_loss
from lit_rl.functional.returns import td_target
from lit_rl.networks import Critics, DeterministicActor, Network
from lit_rl.networks.critics import critics_values
from lit_rl.networks.lazy import initialised
from lit_rl.networks.modes import evaluating
from lit_rl.networks.policies import DeterministicPolicy
from lit_rl.networks.targets import move_target, target_copy


class TD3(Algorithm):
    """TD3 (Fujimoto et al., 2018, Algorithm 1). Actions, and so the noises, are on the scale [-1, 1].

    Args:
        actor: Gives actions.
        critics: Gives `[critic, batch]` values of actions.
        actor_learning_rate: The actor's learning rate.
        critic_learning_rate: The critics' learning rate.
        target_rate: τ, the share of the way that the targets move after each actor update.
        policy_delay: The critic updates for each actor update.
        exploration_noise: The standard deviation of the noise on actions taken in training.
        target_noise: The standard deviation of the noise that smooths the target policy.
        noise_clip: The size to which that noise is clipped.
        saturation_penalty: The weight of a loss that keeps actions out of the flat ends of the actor's tanh.
    """

    learns_from = Transitions

    def __init__(
        self,
        actor: Network = DeterministicActor,
        critics: Network = Critics,
        actor_learning_rate: float = 3e-4,
        critic_learning_rate: float = 3e-4,
        target_rate: float = 0.005,
        policy_delay: int = 2,
        exploration_noise: float = 0.1,
        target_noise: float = 0.2,
        noise_clip: float = 0.5,
        saturation_penalty: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.make_actor, self.make_critics = actor, critics
        self.actor_learning_rate = positive("actor_learning_rate", actor_learning_rate)
        self.critic_learning_rate = positive("critic_learning_rate", critic_learning_rate)
        self.target_rate = between("target_rate", target_rate, 0, 1)
        self.policy_delay = whole("policy_delay", policy_delay)
        self.exploration_noise = at_least("exploration_noise", exploration_noise, 0)
        self.target_noise = at_least("target_noise", target_noise, 0)
        self.noise_clip = at_least("noise_clip", noise_clip, 0)
        self.saturation_penalty = at_least("saturation_penalty", saturation_penalty, 0)

    def build(self, spec: EnvSpec) -> None:
        require_actions(self, spec, "bounded continuous")
        self.policy = DeterministicPolicy(
            spec, self.parts.actor(self.make_actor, spec), self.obs_clip, self.exploration_noise
        )
        self.critics = initialised(self.parts.critic(self.make_critics)(spec), spec, takes_action=True)
        self.actor_target, self.critics_target = target_copy(self.policy.network), target_copy(self.critics)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.actor_optimizer = self.parts.optimizer(self.policy.parameters(), self.actor_learning_rate)
        self.critic_optimizer = self.parts.optimizer(self.critics.parameters(), self.critic_learning_rate)
        return [self.actor_optimizer, self.critic_optimizer]

    @made_of("update_critics", "update_actor")
    def learn(self, batch: Transitions) -> Metrics:
        metrics = self.update_critics(batch)
        if self.engine.is_due(self.policy_delay):
            metrics |= self.update_actor(batch.obs)
        return metrics

    @accelerated
    def update_critics(self, batch: Transitions) -> Metrics:
        obs, next_obs = self.policy.normaliser(batch.obs), self.policy.normaliser(batch.next_obs)
        with torch.no_grad(), evaluating(self.actor_target, self.critics_target):
            next_action = perturb(self.actor_target(next_obs), self.target_noise, self.noise_clip)
            next_value = critics_values(self.critics_target, next_obs, next_action).amin(dim=0)
            target = td_target(batch.reward, next_value, batch.terminated, batch.discount)
        value = critics_values(self.critics, obs, batch.action)  # [critic, batch]
        error = value - target
        loss = critics_loss(error, batch.weight)
        self.engine.minimize(loss, self.critic_optimizer)
        self.prioritise(error.abs().mean(dim=0))
        return {"critic_loss": loss, "value": value.mean()}

    @accelerated
    def update_actor(self, raw_obs: Obs) -> Metrics:
        obs = self.policy.normaliser(raw_obs)
        action = self.policy.network(obs)
        with evaluating(self.critics):
            loss = -self.critics(obs, action, count=1).mean()
        if self.saturation_penalty:
            loss = loss + self.saturation_penalty * saturation_loss(action)
        self.engine.minimize(loss, self.actor_optimizer)
        move_target(self.actor_target, self.policy.network, self.target_rate)
        move_target(self.critics_target, self.critics, self.target_rate)
        return {"actor_loss": loss}
