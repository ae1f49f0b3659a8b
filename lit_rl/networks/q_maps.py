"""Fully convolutional networks that give a value to every pixel of a map (Wu et al., 2021)."""

from itertools import pairwise
from typing import Any

import optree
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lit_rl.core import DiscreteActions, EnvSpec, Obs, whole
from lit_rl.errors import SetupError
from lit_rl.networks.layers import FullPrecision


class QMap(nn.Module):
    """Maps of `[channel, height, width]`, alone or in a Dict, to `[batch, action]` values.

    Action `k · height · width + i · width + j` is the pixel (i, j) of the action channel k. A subclass sets
    `trunk`, whose features may be coarser than the map, and calls `finish`.
    """

    scale: Tensor
    trunk: nn.Module

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        leaves: list[Any] = optree.tree_leaves(spec.obs)  # type: ignore[arg-type]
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
        state = torch.cat([leaf.to(self.scale.dtype) for leaf in optree.tree_leaves(obs)], dim=1) * self.scale
        features = self.trunk(state.contiguous(memory_format=torch.channels_last))
        # A 1x1 convolution commutes with bilinear upsampling, and before it has a quarter of the work.
        return interpolate(self.output(features), self.size, mode="bilinear", align_corners=True).flatten(1)


def convolution(inputs: int, outputs: int, side: int, batch_norm: bool, **settings: Any) -> nn.Module:
    padding = settings.get("dilation", 1) * (side // 2)
    layer = nn.Conv2d(inputs, outputs, side, padding=padding, bias=not batch_norm, **settings)
    if not batch_norm:
        return layer
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    """The basic block of He et al. (2016), at stride 1."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, dilation: int = 1) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            convolution(inputs, outputs, 3, batch_norm, dilation=dilation),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs, 3, batch_norm, dilation=dilation),
        )
        self.shortcut = nn.Identity() if inputs == outputs else convolution(inputs, outputs, 1, batch_norm)

    def forward(self, features: Tensor) -> Tensor:
        return (self.residual(features) + self.shortcut(features)).relu_()


class SmallQMap(QMap):
    """A stem of stride 2 and two residual blocks, the second dilated: 20,000 parameters, for CPUs.

    Args:
        width: The channels of the stem and the first block. The second has twice as many.
        batch_norm: Normalise after each convolution.
    """

    def __init__(self, spec: EnvSpec, width: int = 16, batch_norm: bool = False) -> None:
        super().__init__(spec)
        self.trunk = nn.Sequential(
            convolution(self.channels, whole("width", width), 3, batch_norm, stride=2),
            nn.ReLU(inplace=True),
            ResidualBlock(width, width, batch_norm),
            ResidualBlock(width, 2 * width, batch_norm, dilation=2),
        )
        self.finish(2 * width)


class ResNetQMap(QMap):
    """ResNet-18 with every block at stride 1, and a head that upsamples twice: 11.25M parameters."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        self.trunk = nn.Sequential(
            convolution(self.channels, 64, 7, batch_norm=True, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
            *(ResidualBlock(inputs, outputs, batch_norm=True) for inputs, outputs in pairwise(widths)),
            *(nn.Conv2d(512, 128, 1), nn.BatchNorm2d(128), nn.ReLU(inplace=True)),
            nn.UpsamplingBilinear2d(scale_factor=2),
            *(nn.Conv2d(128, 32, 1), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
        )
        self.finish(32)
