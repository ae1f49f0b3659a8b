"""Where experience comes from."""

from lit_rl.datamodules.actor_pool import Actors
from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.eviction import ByOpponent, Cluster, Density, Eviction, Fifo, Reservoir
from lit_rl.datamodules.priorities import Prioritised
from lit_rl.datamodules.replay import ReplayDataModule
from lit_rl.datamodules.rollout import RolloutDataModule

__all__ = [
    "Actors",
    "ByOpponent",
    "Cluster",
    "Density",
    "EnvDataModule",
    "Eviction",
    "Fifo",
    "Prioritised",
    "ReplayDataModule",
    "Reservoir",
    "RolloutDataModule",
]
