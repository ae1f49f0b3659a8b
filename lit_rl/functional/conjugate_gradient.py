"""Solve a linear system that is known only through its products."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradient(
    product: Callable[[Tensor], Tensor],
    target: Tensor,
    iterations: int,
    tolerance: float = 0.0,
    precondition: Callable[[Tensor], Tensor] = lambda residual: residual,
) -> Tensor:
    """Approach the `x` with `product(x) = target`, starting from zero.

    Wherever the iteration stops, `x . product(x)` equals `x . target`.

    Args:
        product: A symmetric positive definite linear map on tensors of `target`'s shape.
        target: The right-hand side, of any shape.
        iterations: The most calls of `product`.
        tolerance: Stop once the residual's norm is at most this share of `target`'s.
        precondition: A symmetric positive definite approximation of `product`'s inverse.
    """
    solution = torch.zeros_like(target)
    residual, search = target, solution
    previous_alignment = target.new_ones(())
    threshold = tolerance * target.norm()
    for _ in range(iterations):
        if residual.norm() <= threshold:
            break
        preconditioned = precondition(residual)
        alignment = (residual * preconditioned).sum()
        search = preconditioned + alignment / previous_alignment * search
        mapped = product(search)
        curvature = (search * mapped).sum()
        # Rounding or a singular map can leave nothing to divide by.
        if not torch.minimum(curvature, alignment) > 0:
            break
        length = alignment / curvature
        solution = solution + length * search
        residual = residual - length * mapped
        previous_alignment = alignment
    return solution
