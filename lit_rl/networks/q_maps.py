"""Fully convolutional networks that give a value to every pixel of a map (Wu et al., 2021)."""

from itertools import pairwise
from typing import Any, NamedTuple

import optree
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lit_rl.core import DiscreteActions, EnvSpec, Obs, positive, whole
from lit_rl.core.spec import ACTION_MASK
from lit_rl.errors import SetupError
from lit_rl.functional.returns import chosen
from lit_rl.networks.convolutions import Convolution, ResidualBlock
from lit_rl.networks.layers import FullPrecision


def maps_in(obs: Any) -> list[Any]:
    """The parts of an observation, or of its spec, other than an action mask."""
    if isinstance(obs, dict):
        obs = {key: part for key, part in obs.items() if key != ACTION_MASK}
    return optree.tree_leaves(obs)


class QMap(nn.Module):
    """Maps of `[channel, height, width]`, alone or in a Dict, to `[batch, action]` values.

    Action `k · height · width + i · width + j` is the pixel (i, j) of the action channel k. A subclass sets
    `trunk`, whose features may be coarser than the map, and calls `finish`.
    """

    scale: Tensor
    trunk: nn.Module
    scales_bytes = True  # so the normaliser leaves them alone

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        leaves = maps_in(spec.obs)
        self.size = leaves[0].shape[1:]
        if len(self.size) != 2 or any(leaf.shape[1:] != self.size for leaf in leaves):
            shapes = ", ".join(str(leaf.shape) for leaf in leaves)
            raise SetupError(
                f"A Q-map needs [channel, height, width] observations of one size, not {shapes}."
            )
        assert isinstance(spec.action, DiscreteActions)
        self.action_channels, rest = divmod(spec.action.counts[0], self.size[0] * self.size[1])
        if rest:
            raise SetupError(
                f"A Q-map needs whole channels of {self.size} actions, but there are {spec.action.counts[0]}."
            )
        scales = [leaf.scale for leaf in leaves for _ in range(leaf.shape[0])]
        self.channels = len(scales)
        self.register_buffer("scale", torch.tensor(scales)[:, None, None], persistent=False)

    def finish(self, width: int) -> None:
        self.output = FullPrecision(nn.Conv2d(width, self.action_channels, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, obs: Obs) -> Tensor:
        features = self.trunk(self.state(maps_in(obs)))
        # A 1x1 convolution commutes with bilinear upsampling, and before it has a quarter of the work.
        return interpolate(self.output(features), self.size, mode="bilinear", align_corners=True).flatten(1)

    def state(self, maps: list[Tensor]) -> Tensor:
        state = torch.cat([each.to(self.scale.dtype) for each in maps], dim=1) * self.scale
        return state.contiguous(memory_format=torch.channels_last)


class SmallQMap(QMap):
    """A stem of stride 2 and two residual blocks, the second dilated: 20,000 parameters, for CPUs.

    Args:
        width: The channels of the stem and the first block. The second has twice as many.
        batch_norm: Normalise after each convolution. Updates then take several times as long.
        input_gain: Multiplies the maps, whose small contrasts are slow to learn from without batch norm.
    """

    REACH = 6  # the features on each side that the blocks draw on

    def __init__(
        self, spec: EnvSpec, width: int = 16, batch_norm: bool = False, input_gain: float = 8.0
    ) -> None:
        super().__init__(spec)
        self.scale *= positive("input_gain", input_gain)
        self.batch_norm = batch_norm
        self.trunk = nn.Sequential(
            Convolution(self.channels, whole("width", width, maximum=4096), 3, batch_norm, stride=2),
            nn.ReLU(inplace=True),
            ResidualBlock(width, width, batch_norm),
            ResidualBlock(width, 2 * width, batch_norm, dilation=2),
        )
        self.finish(2 * width)

    def values_of(self, obs: Obs, action: Tensor) -> Tensor:
        """The `[batch]` values of these actions, from only the window of each map that they depend on."""
        if self.batch_norm:  # its statistics depend on the whole map
            return chosen(self(obs), action)
        height, width = self.size
        rows, columns = self._span(action // width % height, height), self._span(action % width, width)
        sample = torch.arange(len(action), device=action.device)[:, None, None]
        index = sample, slice(None), rows.pixels[:, :, None], columns.pixels[:, None]
        window = self.state([each[index].permute(0, 3, 1, 2) for each in maps_in(obs)])
        stem, activation, *blocks = self.trunk.children()
        features = activation(stem(window, _outer(rows.pixel_exists, columns.pixel_exists)))
        for block in blocks:
            features = block(features, _outer(rows.feature_exists, columns.feature_exists))
        values = (self.output(features) * _outer(rows.weights, columns.weights)).sum(dim=(2, 3))
        return chosen(values, action // (height * width))

    def _span(self, pixel: Tensor, side: int) -> Span:
        coarse_side = (side + 1) // 2
        position = pixel.to(self.scale.dtype) * (coarse_side - 1) / max(side - 1, 1)
        first = position.long()[:, None] - self.REACH
        features = first + torch.arange(2 * self.REACH + 2, device=pixel.device)
        pixels = 2 * first - 1 + torch.arange(4 * self.REACH + 5, device=pixel.device)
        return Span(
            pixels.clamp(0, side - 1),
            (pixels >= 0) & (pixels < side),
            (features >= 0) & (features < coarse_side),
            torch.stack([1 - position.frac(), position.frac()], dim=1),
        )


class Span(NamedTuple):
    """A window along one axis, all `[batch, ...]`. `weights` mix the two features nearest to its pixel."""

    pixels: Tensor
    pixel_exists: Tensor
    feature_exists: Tensor
    weights: Tensor


def _outer(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, None, :, None] * columns[:, None, None, :]


class ResNetQMap(QMap):
    """ResNet-18 with every block at stride 1, and a head that upsamples twice: 11.25M parameters."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        self.trunk = nn.Sequential(
            Convolution(self.channels, 64, 7, batch_norm=True, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
            *(ResidualBlock(inputs, outputs, batch_norm=True) for inputs, outputs in pairwise(widths)),
            *(nn.Conv2d(512, 128, 1), nn.BatchNorm2d(128), nn.ReLU(inplace=True)),
            nn.UpsamplingBilinear2d(scale_factor=2),
            *(nn.Conv2d(128, 32, 1), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
        )
        self.finish(32)
