"""Matrices that are diagonal in the eigenbasis of a Kronecker product."""

import torch
from torch import Tensor

Basis = tuple[Tensor, Tensor]


def eigendecompose(output_factor: Tensor, input_factor: Tensor) -> tuple[tuple[Tensor, Tensor], Basis]:
    """The eigenvalues and the eigenvectors of both factors, the output's first."""
    output_values, output_vectors = torch.linalg.eigh(output_factor)
    input_values, input_vectors = torch.linalg.eigh(input_factor)
    # Rounding leaves a singular factor with slightly negative eigenvalues.
    return (output_values.clamp(min=0), input_values.clamp(min=0)), (output_vectors, input_vectors)


def divide_in_basis(matrix: Tensor, basis: Basis, scales: Tensor) -> Tensor:
    """Rotate `matrix` into the basis, divide it by `scales` there, and rotate it back."""
    output_vectors, input_vectors = basis
    rotated = output_vectors.T @ matrix.to(output_vectors.dtype) @ input_vectors
    return (output_vectors @ (rotated / scales) @ input_vectors.T).to(matrix.dtype)
