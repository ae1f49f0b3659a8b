"""Deep Q-learning for robots that cannot tell each other their paths."""

from typing import Any

from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Optimizer

from lit_rl.algorithms.dqn import DQN
from lit_rl.core import EnvSpec, Metrics, Transitions, between
from lit_rl.engine import accelerated
from lit_rl.networks import Network
from lit_rl.networks.predicting_policy import PredictingPolicy


class PredictedIntentionDQN(DQN):
    """DQN whose policy predicts the intention map from the other maps (Wu et al., 2021).

    The Q-network always learns from true maps.

    Args:
        part: The part of a Dict observation that is predicted. Its values lie in [0, 1].
        true_share: The share of the budget for which the training envs are played on the true map.
    """

    policy: PredictingPolicy

    def __init__(self, part: str = "intention", true_share: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.part, self.true_share = part, between("true_share", true_share, 0, 1)

    def policy_for(self, spec: EnvSpec, network: Network) -> PredictingPolicy:
        return PredictingPolicy(spec, network, self.obs_clip, self.epsilon_end, self.part)

    def configure_optimizers(self) -> list[Optimizer]:  # type: ignore[override]
        self.optimizer, self.predictor_optimizer = (
            self.parts.optimizer(each.parameters(), self.learning_rate, self.adam_epsilon)
            for each in (self.policy.network, self.policy.predictor)
        )
        return self.annealed_optimizers()

    def annealed_optimizers(self) -> list[Optimizer]:
        return [self.optimizer, self.predictor_optimizer]

    def before_acting(self) -> None:
        super().before_acting()
        self.policy.explores_on_predictions.fill_(self.clock.progress >= self.true_share)

    @accelerated
    def update(self, batch: Transitions) -> Metrics:
        obs: Any = batch.obs
        loss = binary_cross_entropy_with_logits(self.policy.logits(obs), obs[self.part])
        self.engine.minimize(loss, self.predictor_optimizer)
        return super().update(batch) | {"intention_loss": loss}
