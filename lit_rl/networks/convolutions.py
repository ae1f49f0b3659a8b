"""Convolutional layers that run on a whole map, or on a window of it.

A whole map is padded with zeros and keeps its size. A window comes with `exists`, a larger or equal
`[batch, 1, height, width]` mask of where it lies within the map, and shrinks by what each layer consumes.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import conv2d


def middle(values: Tensor, like: Tensor) -> Tensor:
    margin = (values.shape[-1] - like.shape[-1]) // 2
    return values[..., margin:-margin, margin:-margin] if margin else values


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, side: int, batch_norm: bool, **settings: Any) -> None:
        padding = settings.get("dilation", 1) * (side // 2)
        super().__init__(inputs, outputs, side, padding=padding, bias=not batch_norm, **settings)
        self.norm = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()
        if batch_norm:
            nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, features: Tensor, exists: Tensor | None = None) -> Tensor:
        if exists is not None:
            features = features * middle(exists, features)
        padding = self.padding if exists is None else 0
        return self.norm(conv2d(features, self.weight, self.bias, self.stride, padding, self.dilation))


class ResidualBlock(nn.Module):
    """The basic block of He et al. (2016), at stride 1."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, dilation: int = 1) -> None:
        super().__init__()
        self.first = Convolution(inputs, outputs, 3, batch_norm, dilation=dilation)
        self.second = Convolution(outputs, outputs, 3, batch_norm, dilation=dilation)
        self.shortcut = nn.Identity() if inputs == outputs else Convolution(inputs, outputs, 1, batch_norm)

    def forward(self, features: Tensor, exists: Tensor | None = None) -> Tensor:
        residual = self.second(self.first(features, exists).relu_(), exists)
        return (residual + self.shortcut(middle(features, residual))).relu_()
