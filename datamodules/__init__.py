"""Where experience comes from."""

from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.priorities import Prioritised
from lit_rl.datamodules.replay import ReplayDataModule
from lit_rl.datamodules.rollout import RolloutDataModule

__all__ = ["EnvDataModule", "Prioritised", "ReplayDataModule", "RolloutDataModule"]
