"""One LightningModule for each algorithm."""

from lit_rl.algorithms.base import Algorithm
from lit_rl.algorithms.dqn import DQN
from lit_rl.algorithms.npg import NPG
from lit_rl.algorithms.ppo import PPO
from lit_rl.algorithms.sac import SAC
from lit_rl.algorithms.td3 import TD3

__all__ = ["DQN", "NPG", "PPO", "SAC", "TD3", "Algorithm"]
