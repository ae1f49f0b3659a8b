"""The network of contrastive predictive coding (van den Oord et al., 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_rl.core import EnvSpec, Obs
from lit_rl.errors import SetupError
from lit_rl.networks.encoders import Encoder
from lit_rl.networks.layers import mlp


class ContrastiveNetwork(nn.Module):
    """Encodes each frame as z, sums up the frames so far as c, and predicts the next `horizon` z from c."""

    def __init__(
        self,
        spec: EnvSpec,
        hidden: Sequence[int],
        latent: int,
        context: int,
        horizon: int,
        features: list[int] | None,
    ) -> None:
        super().__init__()
        self.horizon, self.features = horizon, features
        self.encoder = Encoder(spec.obs)
        width = self.encoder.width
        if features is not None and not (features and all(-width <= each < width for each in features)):
            raise SetupError(
                f"CPC's features must be positions among the observation's {width}, not {features}."
            )
        self.layers = mlp(
            len(features) if features else width, self.encoder.hidden_layers(hidden), latent, nn.ReLU
        )
        self.memory = nn.GRU(latent, context)
        self.heads = nn.Linear(context, horizon * latent)
        for module in (self.layers, self.memory):
            for weight in module.parameters():
                if weight.ndim == 2:
                    nn.init.kaiming_normal_(weight, mode="fan_out")
        nn.init.normal_(self.heads.weight, std=(2 / latent) ** 0.5)  # as separate heads would be

    def encode(self, obs: Obs, length: list[int]) -> Tensor:
        """From the frames of episodes laid end to end, `[time, episode, latent]`, padded with zeros."""
        features = self.encoder(obs)
        z = self.layers(features[:, self.features] if self.features else features)
        return pad_sequence(list(z.split(length)))

    def contexts(self, z: Tensor) -> Tensor:
        return self.memory(z)[0]

    def forward(self, obs: Obs, length: list[int], anchor: Tensor) -> tuple[Tensor, Tensor]:
        """For k = 1 … horizon: the logits ℓₖ(i, j) = zⁱₜ₊ₖ · gₖ(cʲₜ), and which episodes last until t + k."""
        z, episode = self.encode(obs, length), torch.arange(len(length), device=anchor.device)
        c = self.contexts(z[: int(anchor.max()) + 1])[anchor, episode]
        predicted = self.heads(c).unflatten(1, (self.horizon, -1))
        time = anchor + torch.arange(1, self.horizon + 1, device=anchor.device)[:, None]
        future = z[time.clamp(max=len(z) - 1), episode]
        return torch.einsum("kif,jkf->kij", future, predicted), time < anchor.new_tensor(length)
