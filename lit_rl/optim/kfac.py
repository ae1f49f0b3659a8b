"""Kronecker-factored blocks."""

import math

import torch
from torch import Tensor

from lit_rl.core import below_one, whole
from lit_rl.optim.block import Block
from lit_rl.optim.curvature import State
from lit_rl.optim.kronecker import divide_in_basis, eigendecompose
from lit_rl.optim.layerwise import Layerwise, running_mean


class KFAC(Layerwise):
    """Takes each layer's block as a Kronecker product of two factors (Martens and Grosse, 2015).

    Args:
        damping: Its square root is shared between the two factors, in proportion to their sizes.
        decay: The weight of the history in the factors' running means. 0 uses the current batch alone.
        refresh_every: The number of steps between inversions of the factors.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
    """

    def __init__(
        self, damping: float = 0.01, decay: float = 0.5, refresh_every: int = 1, subsample: float = 1.0
    ) -> None:
        super().__init__(damping, subsample)
        self.decay = below_one("decay", decay)
        self.refresh_every = whole("refresh_every", refresh_every)

    def solve_block(self, block: Block, state: State) -> Tensor:
        output_factor, input_factor = block.factors()
        output_factor = running_mean(state, "output_factor", output_factor, self.decay)
        input_factor = running_mean(state, "input_factor", input_factor, self.decay)
        if state["step"] % self.refresh_every == 0:
            (output_values, input_values), state["basis"] = eigendecompose(output_factor, input_factor)
            pi = (input_values.mean() / output_values.mean()).sqrt()
            # A dead layer has a zero factor, and so no ratio to share the damping by.
            pi = torch.where(pi.isfinite() & (pi > 0), pi, 1.0)
            root = math.sqrt(self.damping)
            state["damped_scales"] = torch.outer(output_values + root / pi, input_values + root * pi)
        return divide_in_basis(block.gradient, state["basis"], state["damped_scales"])
