"""Spells out operations that the compiler would otherwise call as they are, so that it can fuse them."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order

from lit_rl.tuning.matmuls import LANES

aten = torch.ops.aten

THIN_SIDE = 8
THIN_MATMUL, THIN_IF_GENERATING = 2**16, 2**12  # multiply-adds
SMALL_FACTOR, SMALL_RESULT = 2**9, 2**13  # elements
BLOCK_ROWS = 128
MANY_EXPONENTIALS = 2**10
# tanh(x) / x as a ratio of polynomials in x², highest power first: a minimax fit, within 5e-7 in float32.
TANH_SATURATES = 7.9
TANH_ABOVE = (-6.31242243e-09, 7.26012976e-06, 0.0027097965, 0.127256956, 1.0)
TANH_BELOW = (0.000198441216, 0.0229079055, 0.460589241, 1.0)

Matmul = Callable[[Tensor, Tensor], Any]


def decompositions(generate: Matmul | None = None) -> dict[Any, Callable[..., Any]]:
    """`generate`, if given, takes the float32 matmuls that would go to a library."""
    matmul = partial(_matmul, generate)
    stacked = partial(_stacked_matmul, matmul)
    return {
        aten.mm.default: matmul,
        aten.bmm.default: stacked,
        aten.addmm.default: partial(_matmul_and_bias, matmul),
        aten.baddbmm.default: partial(_matmul_and_bias, stacked),
        aten.sum.dim_IntList: _sum,
        aten.tanh.default: _tanh,
        aten.exp.default: partial(_across_rows, torch.exp, MANY_EXPONENTIALS),
        aten.atanh.default: partial(_across_rows, torch.atanh, LANES),
        aten._foreach_norm.Scalar: _norms,
        aten._fused_adam_.tensor_lr: _adam(decoupled=False),
        aten._fused_adamw_.tensor_lr: _adam(decoupled=True),
    }


def _matmul(generate: Matmul | None, left: Tensor, right: Tensor) -> Any:
    """A matmul with a side of 1, or a small one with a short side, does not repay a call to a kernel."""
    if left.device.type != "cpu" or left.element_size() < 4:
        return NotImplemented
    generate = generate if left.dtype == torch.float32 else None
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if left.ndim == 2 and _splits(inner, rows * columns):  # a weight's gradient
        blocks = left.unflatten(1, (-1, BLOCK_ROWS)).transpose(0, 1), right.unflatten(0, (-1, BLOCK_ROWS))
        partial_sums = _matmul(generate, *blocks)
        return (
            torch.bmm(*blocks) if partial_sums is NotImplemented else _stored_as_it_lies(partial_sums)
        ).sum(dim=0)
    shortest, middle, _ = sorted((rows, inner, columns))
    is_small = left.numel() * columns <= (THIN_IF_GENERATING if generate else THIN_MATMUL)
    if shortest == 1 or (
        shortest <= THIN_SIDE and (is_small or (shortest * middle <= SMALL_FACTOR and not generate))
    ):
        return _thin_matmul(left, right)
    return generate(left, right) if generate else NotImplemented


def _stacked_matmul(matmul: Matmul, left: Tensor, right: Tensor) -> Any:
    """Wide critics' last layer fuses with the activation before it, which would not stay in the cache."""
    is_wide = left.is_cpu and left.element_size() >= 4 and left.numel() * right.shape[-1] >= THIN_MATMUL
    if is_wide and 1 in (*left.shape[1:], right.shape[-1]):
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(dim=-2)
    return matmul(left, right)


def _splits(rows: int, results: int) -> bool:
    """Whether a sum over a batch's rows is taken by blocks, each in the cache of the core that wrote it."""
    return rows >= 4 * BLOCK_ROWS and rows % BLOCK_ROWS == 0 and results <= SMALL_RESULT


def _sum(values: Tensor, dims: list[int] | None = None, keepdim: bool = False, **options: Any) -> Any:
    is_of_rows = values.device.type == "cpu" and values.ndim == 2 and dims == [0] and not options.get("dtype")
    if not (is_of_rows and _splits(*values.shape)):  # as a bias's gradient is
        return NotImplemented
    return (
        _stored(values.unflatten(0, (-1, BLOCK_ROWS)).sum(dim=1, keepdim=True))
        .sum(dim=0)
        .view([1] * keepdim + [-1])
    )


def _thin_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Lays the factors out so that the innermost loop runs along a long side, through contiguous memory."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if inner > THIN_SIDE and right.stride(-2) == 1 and left.stride(-1) == 1:  # as a linear layer has them
        return (_stored(left).unsqueeze(-2) * _stored(right.mT).unsqueeze(-3)).sum(dim=-1)
    if columns <= THIN_SIDE < rows and left.stride(-2) == 1:
        return _stored(_thin_matmul(right.mT, left.mT)).mT
    if columns <= THIN_SIDE < inner:
        return (_stored(left).unsqueeze(-2) * _stored(right.mT).unsqueeze(-3)).sum(dim=-1)
    return (_stored_as_it_lies(left).unsqueeze(-1) * _stored(right).unsqueeze(-3)).sum(dim=-2)


def _stored(values: Tensor) -> Tensor:
    """Computed once, into contiguous memory. The compiler would compute it again wherever it is read."""
    return force_stride_order(values, torch._prims_common.make_contiguous_strides_for(values.shape))


def _stored_as_it_lies(values: Tensor) -> Tensor:
    return _stored(values.mT).mT if values.stride(-1) > values.stride(-2) else _stored(values)


def _matmul_and_bias(multiply: Matmul, bias: Tensor, left: Tensor, right: Tensor, **factors: float) -> Any:
    """On a CPU the stock form first copies the bias into every row; alone, it fuses with the activation."""
    if factors or left.device.type != "cpu" or left.element_size() < 4:
        return NotImplemented
    matmul = multiply(left, right)
    if matmul is NotImplemented:
        matmul = torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)
    return matmul + bias


def _adam(decoupled: bool) -> Callable[..., Any]:
    def step(
        parameters: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        max_squares: list[Tensor],
        counts: list[Tensor],
        *,
        lr: Tensor,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Tensor | None = None,
        found_inf: Tensor | None = None,
    ) -> Any:
        if amsgrad or maximize or grad_scale is not None or not (beta1 and beta2):
            return NotImplemented
        # The engine gives every parameter a gradient on every step, so all counts are equal.
        count, dtype = counts[0].double(), parameters[0].dtype
        # Stacked so that they are computed once, not again for each element.
        corrections = [1 - (count * math.log(beta)).exp() for beta in (beta1, beta2)]
        step_size, rescale = torch.stack([lr / corrections[0], corrections[1].rsqrt()]).to(dtype)
        for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            decayed = parameter * (1 - lr.to(dtype) * weight_decay) if decoupled else parameter
            if weight_decay and not decoupled:
                gradient = gradient + weight_decay * parameter
            new_mean = mean + (1 - beta1) * (gradient - mean)
            new_square = beta2 * square + (1 - beta2) * gradient * gradient
            new_parameter = decayed - step_size * new_mean / (new_square.sqrt() * rescale + eps)
            for old, new in ((parameter, new_parameter), (mean, new_mean), (square, new_square)):
                old.copy_(new if found_inf is None else torch.where(found_inf > 0, old, new))
        return None

    return step


def _tanh(values: Tensor) -> Any:
    """Several times quicker on a CPU than any form that calls an exponential."""
    if not (values.device.type == "cpu" and values.dtype == torch.float32):
        return NotImplemented
    near = values.clamp(-TANH_SATURATES, TANH_SATURATES)
    square = near * near
    above, below = (
        reduce(lambda total, term: total * square + term, terms) for terms in (TANH_ABOVE, TANH_BELOW)
    )
    return _stored((near * above / below).clamp(-1, 1))


def _across_rows(function: Callable[[Tensor], Tensor], fewest: int, values: Tensor) -> Any:
    """On rows shorter than a vector register, a costly function would be called element by element."""
    if not (values.is_cpu and values.numel() >= fewest and values.ndim > 1 and values.shape[-1] < LANES):
        return NotImplemented
    return _stored(function(_stored(values).flatten())).view(values.shape)


def _norms(tensors: list[Tensor], order: float = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]
