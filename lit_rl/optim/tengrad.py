"""Exact blocks."""

import torch
from torch import Tensor

from lit_rl.core import Count, below_one, whole
from lit_rl.functional.conjugate_gradient import conjugate_gradient
from lit_rl.optim.block import Block
from lit_rl.optim.curvature import State
from lit_rl.optim.kronecker import divide_in_basis, eigendecompose
from lit_rl.optim.layerwise import Layerwise


class TENGraD(Layerwise):
    """Solves with each layer's exact Fisher block F = JᵀJ, where J holds the scores (Soori et al., 2021).

    By the Woodbury identity, (F + λI)⁻¹g = (g − Jᵀ(JJᵀ + λI)⁻¹Jg) / λ, and JJᵀ is only samples by
    samples. The block itself is inverted if it is the smaller, or if other ranks hold some of the samples.

    Args:
        damping: λ, which is added to the Fisher matrix's diagonal.
        iterations: The most conjugate-gradient iterations for a layer whose inverse does not fit.
        tolerance: They stop once the residual's norm is at most this share of the gradient's.
        refresh_every: The number of steps for which an inverse, or the preconditioner's basis, is reused.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
        most_bytes: The size up to which a layer's inverse fits. With 0, none does.
    """

    def __init__(
        self,
        damping: float = 0.1,
        iterations: int = 50,
        tolerance: float = 1e-3,
        refresh_every: int = 1,
        subsample: float = 1.0,
        most_bytes: Count = 2**29,
    ) -> None:
        super().__init__(damping, subsample)
        self.iterations = whole("iterations", iterations)
        self.tolerance = below_one("tolerance", tolerance)
        self.refresh_every = whole("refresh_every", refresh_every)
        self.most_bytes = whole("most_bytes", most_bytes, minimum=0)

    def solve_block(self, block: Block, state: State) -> Tensor:
        if state["step"] % self.refresh_every == 0 or "inverse" not in state:
            state["inverse"] = self._invert(block)
        # One that no later step will use stays out of checkpoints.
        inverse = state["inverse"] if (state["step"] + 1) % self.refresh_every else state.pop("inverse")
        if "basis" in inverse:
            return self._iterate(block, inverse["basis"])
        gradient = block.gradient.double()
        if "scores" not in inverse:
            return _solve(inverse["cholesky"], gradient.flatten()).view_as(gradient)
        left, right = inverse["scores"]
        weights = _solve(inverse["cholesky"], ((left @ gradient.view(left.shape[1], -1)) * right).sum(dim=1))
        return (gradient - ((left.T * weights) @ right).view_as(gradient)) / self.damping

    def _invert(self, block: Block) -> State:
        whole_block, most = block.gradient.numel() ** 2, self.most_bytes // torch.float64.itemsize
        if block.has_all_samples and block.samples**2 + block.score_elements <= min(whole_block, most):
            left, right = scores = block.scores()
            return {"scores": scores, "cholesky": self._cholesky((left @ left.T).mul_(right @ right.T))}
        if whole_block <= most:
            return {"cholesky": self._cholesky(block.dense())}
        return {"basis": eigendecompose(*block.factors())[1]}

    def _cholesky(self, matrix: Tensor) -> Tensor:
        """Of the damped matrix. If that fails it is NaN, and so the optimizer takes no step."""
        matrix.diagonal().add_(self.damping)
        factor, failure = torch.linalg.cholesky_ex(matrix)
        return factor.fill_(torch.nan) if failure else factor

    def _iterate(self, block: Block, basis: tuple[Tensor, Tensor]) -> Tensor:
        """With the current batch's block, preconditioned by EKFAC: linear in the batch and in the layer."""
        scales = block.diagonal(basis) + self.damping
        return conjugate_gradient(
            lambda matrix: block.product(matrix) + self.damping * matrix,
            block.gradient,
            self.iterations,
            self.tolerance,
            precondition=lambda residual: divide_in_basis(residual, basis, scales),
        )


def _solve(cholesky: Tensor, vector: Tensor) -> Tensor:
    """`torch.cholesky_solve` would first copy the factor."""
    half = torch.linalg.solve_triangular(cholesky, vector[:, None], upper=False)
    return torch.linalg.solve_triangular(cholesky.mT, half, upper=True)[:, 0]
