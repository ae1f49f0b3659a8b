"""Kronecker-factored blocks with corrected eigenvalues."""

import torch
from torch import Tensor

from lit_rl.core import below_one, whole
from lit_rl.optim.block import Block
from lit_rl.optim.curvature import State
from lit_rl.optim.kronecker import divide_in_basis, eigendecompose
from lit_rl.optim.layerwise import Layerwise, running_mean


class EKFAC(Layerwise):
    """Tracks each block's true diagonal in the eigenbasis of its Kronecker factors (George et al., 2018).

    Args:
        damping: Added to the Fisher matrix's diagonal.
        decay: The weight of the history in the diagonal's running mean, which restarts from the factors'
            eigenvalues with each new basis. 0 uses the current batch alone.
        refresh_every: The number of steps between new bases, each taken from the current batch alone.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
    """

    def __init__(
        self, damping: float = 0.01, decay: float = 0.0, refresh_every: int = 1, subsample: float = 1.0
    ) -> None:
        super().__init__(damping, subsample)
        self.decay = below_one("decay", decay)
        self.refresh_every = whole("refresh_every", refresh_every)

    def solve_block(self, block: Block, state: State) -> Tensor:
        if state["step"] % self.refresh_every == 0:
            eigenvalues, state["basis"] = eigendecompose(*block.factors())
            state["scales"] = torch.outer(*eigenvalues)
        scales = running_mean(state, "scales", block.diagonal(state["basis"]).double(), self.decay)
        return divide_in_basis(block.gradient, state["basis"], scales + self.damping)
