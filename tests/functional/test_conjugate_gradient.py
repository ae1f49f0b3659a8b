import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

from lit_rl.functional.conjugate_gradient import conjugate_gradient

MATRIX = torch.tensor([[4.0, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 2.0]], dtype=torch.float64)
SOLUTION = torch.tensor([1.0, -2.0, 4.0], dtype=torch.float64)
TARGET = MATRIX @ SOLUTION


def test_three_iterations_solve_three_equations() -> None:
    assert_close(conjugate_gradient(MATRIX.mv, TARGET, iterations=3), SOLUTION)


def test_the_first_iteration_is_the_best_step_along_the_target() -> None:
    # The target is (2, -1, 6): its squared norm is 41, and its curvature 75.
    assert_close(conjugate_gradient(MATRIX.mv, TARGET, iterations=1), TARGET * 41 / 75)


def test_an_unfinished_solution_has_the_curvature_of_its_slope() -> None:
    partial = conjugate_gradient(MATRIX.mv, TARGET, iterations=2)
    assert not torch.allclose(partial, SOLUTION)
    assert_close(partial @ MATRIX @ partial, partial @ TARGET)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_an_exact_preconditioner_needs_one_product_at_any_scale(scale: float) -> None:
    calls = []

    def product(vector: Tensor) -> Tensor:
        calls.append(vector)
        return MATRIX @ vector

    found = conjugate_gradient(product, scale * TARGET, 10, tolerance=1e-8, precondition=MATRIX.inverse().mv)
    assert_close(found / scale, SOLUTION)
    assert len(calls) == 1


def test_nothing_to_divide_by_gives_zero() -> None:
    assert conjugate_gradient(MATRIX.mv, 0 * TARGET, iterations=3).tolist() == [0, 0, 0]
    assert conjugate_gradient(torch.zeros_like, TARGET, iterations=3).tolist() == [0, 0, 0]
