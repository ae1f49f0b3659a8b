"""Where experience comes from."""

from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.collectors.actor_pool import Actors
from lit_rl.datamodules.collectors.self_play import SelfPlay
from lit_rl.datamodules.replay import ReplayDataModule
from lit_rl.datamodules.rollout import RolloutDataModule
from lit_rl.datamodules.storage.eviction import ByOpponent, Cluster, Density, Eviction, Fifo, Reservoir
from lit_rl.datamodules.storage.priorities import Prioritised
from lit_rl.datamodules.storage.reserve import ClusteredReserve, Reserve
from lit_rl.envs.adapters.goals import Hindsight

__all__ = [
    "Actors",
    "ByOpponent",
    "Cluster",
    "ClusteredReserve",
    "Density",
    "EnvDataModule",
    "Eviction",
    "Fifo",
    "Hindsight",
    "Prioritised",
    "ReplayDataModule",
    "Reserve",
    "Reservoir",
    "RolloutDataModule",
    "SelfPlay",
]
