"""A Q-network of your own.

lit-rl fit --config dqn/cartpole --model.network custom_network.ResidualQNetwork --model.network.width 64
"""

from torch import Tensor, nn

from lit_rl.core import EnvSpec, Obs
from lit_rl.networks import Encoder


class ResidualQNetwork(nn.Module):
    """The first argument is the env's spec. The others become settings."""

    def __init__(self, spec: EnvSpec, width: int = 128) -> None:
        super().__init__()
        self.encoder = Encoder(spec.obs)  # any observation, as a vector
        self.first = nn.Linear(self.encoder.width, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())
        self.last = nn.Linear(width, spec.action.counts[0])

    def forward(self, obs: Obs) -> Tensor:
        features = self.first(self.encoder(obs))
        return self.last(features + self.block(features))
