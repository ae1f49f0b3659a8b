"""Exact blocks."""

from torch import Tensor

from lit_rl.core import below_one, whole
from lit_rl.functional.conjugate_gradient import conjugate_gradient
from lit_rl.optim.block import Block
from lit_rl.optim.curvature import State
from lit_rl.optim.kronecker import divide_in_basis, eigendecompose
from lit_rl.optim.layerwise import Layerwise


class TENGraD(Layerwise):
    """Solves with each layer's exact Fisher block (Soori et al., 2021).

    The paper inverts a samples-by-samples matrix. This solves the same system by conjugate gradients with
    EKFAC as the preconditioner, so time and memory are linear in the batch and ranks exchange no samples.

    Args:
        damping: Added to the Fisher matrix's diagonal.
        iterations: The most conjugate-gradient iterations for a layer in a step.
        tolerance: Stop early once the residual's norm is at most this share of the gradient's.
        refresh_every: The number of steps between new bases for the preconditioner. The block itself
            always comes from the current batch.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
    """

    def __init__(
        self,
        damping: float = 0.1,
        iterations: int = 50,
        tolerance: float = 1e-3,
        refresh_every: int = 1,
        subsample: float = 1.0,
    ) -> None:
        super().__init__(damping, subsample)
        self.iterations = whole("iterations", iterations)
        self.tolerance = below_one("tolerance", tolerance)
        self.refresh_every = whole("refresh_every", refresh_every)

    def solve_block(self, block: Block, state: State) -> Tensor:
        if state["step"] % self.refresh_every == 0:
            _, state["basis"] = eigendecompose(*block.factors())
        scales = block.diagonal(state["basis"]) + self.damping
        return conjugate_gradient(
            lambda matrix: block.product(matrix) + self.damping * matrix,
            block.gradient,
            self.iterations,
            self.tolerance,
            precondition=lambda residual: divide_in_basis(residual, state["basis"], scales),
        )
