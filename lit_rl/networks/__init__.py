"""Networks and policies. A network is any `nn.Module` whose first argument is the `EnvSpec`."""

from lit_rl.networks.actors import ActorCritic, DeterministicActor, SoftActor, StochasticActor
from lit_rl.networks.critics import Critics, QNetwork, ValueNetwork
from lit_rl.networks.encoders import Encoder
from lit_rl.networks.policies import Network, Policy
from lit_rl.networks.q_maps import QMap, ResNetQMap, SmallQMap
from lit_rl.networks.spiking import SpikingActor
from lit_rl.networks.team_policy import TeamPolicy

__all__ = [
    "ActorCritic",
    "Critics",
    "DeterministicActor",
    "Encoder",
    "Network",
    "Policy",
    "QMap",
    "QNetwork",
    "ResNetQMap",
    "SmallQMap",
    "SoftActor",
    "SpikingActor",
    "StochasticActor",
    "TeamPolicy",
    "ValueNetwork",
]
