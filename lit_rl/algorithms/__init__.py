"""One LightningModule for each algorithm."""

from lit_rl.algorithms.base import Algorithm
from lit_rl.algorithms.cpc import CPC
from lit_rl.algorithms.dqn import DQN
from lit_rl.algorithms.npg import NPG
from lit_rl.algorithms.ppo import PPO
from lit_rl.algorithms.predicted_intention import PredictedIntentionDQN
from lit_rl.algorithms.sac import SAC
from lit_rl.algorithms.td3 import TD3
from lit_rl.algorithms.team import Team

__all__ = ["CPC", "DQN", "NPG", "PPO", "SAC", "TD3", "Algorithm", "PredictedIntentionDQN", "Team"]
