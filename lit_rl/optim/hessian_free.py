"""Conjugate gradients on the whole Fisher matrix."""

import torch
from torch import Tensor

from lit_rl.core import below_one, whole
from lit_rl.functional.conjugate_gradient import conjugate_gradient
from lit_rl.optim.curvature import Average, ByParameter, Curvature, State
from lit_rl.optim.distributions import mean_kl, snapshot
from lit_rl.optim.forward_pass import ForwardPass


class HessianFree(Curvature):
    """Solves with the Hessian of the mean KL divergence, as TRPO does (Schulman et al., 2015).

    That Hessian is the exact expectation over targets, so it needs neither sampled nor observed ones.
    It covers any parameter of a module that can be differentiated twice.

    Args:
        damping: Added to the Fisher matrix's diagonal.
        iterations: The most conjugate-gradient iterations in a step.
        tolerance: Stop early once the residual's norm is at most this share of the gradient's.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
    """

    def __init__(
        self, damping: float = 0.1, iterations: int = 10, tolerance: float = 1e-5, subsample: float = 0.1
    ) -> None:
        super().__init__(damping, subsample)
        self.iterations = whole("iterations", iterations)
        self.tolerance = below_one("tolerance", tolerance)

    def solve(
        self, forward: ForwardPass, gradients: ByParameter, state: State, average: Average
    ) -> ByParameter:
        parameters = list(gradients)
        kl = mean_kl(snapshot(forward.distribution), forward.distribution)
        # Built once, so each product costs one backward pass through this graph.
        kl_gradient = _flat_gradient(kl, parameters, create_graph=True)

        def product(vector: Tensor) -> Tensor:
            (fisher_product,) = average([_flat_gradient(kl_gradient @ vector, parameters)])
            return fisher_product + self.damping * vector

        gradient = torch.cat([part.flatten() for part in gradients.values()])
        direction = conjugate_gradient(product, gradient, self.iterations, self.tolerance)
        parts = direction.split([parameter.numel() for parameter in parameters])
        return {p: part.view(p.shape) for p, part in zip(parameters, parts, strict=True)}


def _flat_gradient(scalar: Tensor, parameters: list[Tensor], create_graph: bool = False) -> Tensor:
    parts = torch.autograd.grad(
        scalar, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])
