"""What one natural-gradient step is asked to improve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optree
import torch
from torch import Tensor
from torch.distributions import Distribution


@dataclass(frozen=True)
class Problem:
    """A batch, the distribution that the module predicts for it, and the loss of that prediction.

    Args:
        inputs: A tensor or a nested dict of tensors, with one row per sample.
        predict: Maps `inputs`, or some of their rows, to a distribution with one row per sample.
            It must be deterministic and treat each row on its own.
        loss: Maps the distribution for all of `inputs` to a scalar mean over the samples.
        targets: The observed outcomes, shaped like a sample of the distribution. Only the empirical
            Fisher reads them.
    """

    inputs: Any
    predict: Callable[[Any], Distribution]
    loss: Callable[[Any], Tensor]
    targets: Tensor | None = None

    def __post_init__(self) -> None:
        batch: Any = self.inputs, self.targets
        shapes = [tuple(leaf.shape) for leaf in optree.tree_leaves(batch)]
        rows = {shape[0] if shape else 0 for shape in shapes}
        if len(rows) != 1 or 0 in rows:
            raise ValueError(f"inputs and targets must share a non-empty first axis, got shapes {shapes}.")

    def __len__(self) -> int:
        return len(optree.tree_leaves(self.inputs)[0])

    def subsample(self, fraction: float) -> Problem:
        """Draw that share of the rows without replacement. The result's `loss` no longer applies."""
        rows = torch.randperm(len(self))[: max(1, int(fraction * len(self)))]
        targets = None if self.targets is None else self.targets[rows]
        inputs = optree.tree_map(lambda leaf: leaf[rows], self.inputs)
        return Problem(inputs, self.predict, self.loss, targets)
