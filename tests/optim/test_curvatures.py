"""Each curvature against dense matrices built from per-sample gradients, in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal, kl_divergence
from torch.func import functional_call, jacrev
from torch.testing import assert_close

from lit_rl.optim import (
    EKFAC,
    KFAC,
    Curvature,
    Diagonal,
    HessianFree,
    NaturalGradient,
    Problem,
    TENGraD,
    ValueFisher,
    block,
    value_distribution,
)

DAMPING = 0.03
PADDING = torch.tensor([[0, 0, 0], [0, 0, -1e8]])


class Gaussian(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.linspace(-0.5, 0.2, actions))

    def forward(self, mean: Tensor) -> Distribution:
        return Independent(Normal(mean, self.log_std.exp()), 1)


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Any:
        return self.function(x)


class Dense(nn.Linear):
    """A subclass that keeps the stock forward."""


def mlp(outputs: int, head: nn.Module) -> nn.Sequential:
    return nn.Sequential(Dense(4, 3), nn.Tanh(), nn.Linear(3, outputs), head)


def discrete() -> nn.Module:
    return Apply(lambda logits: Categorical(logits=logits))


def cnn() -> nn.Sequential:
    return nn.Sequential(
        Apply(lambda images: images.permute(0, 3, 1, 2)),  # channels-last in memory
        nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(1, 0)),
        nn.ReLU(inplace=True),
        nn.Conv2d(3, 2, 2, dilation=(1, 2), padding="same", padding_mode="reflect", bias=False),
        nn.Flatten(),
        nn.Linear(24, 3),
        discrete(),
    )


def partly_frozen() -> nn.Sequential:
    network = mlp(2, Gaussian(2))
    for name in ("0.weight", "2.bias", "3.log_std"):
        network.get_parameter(name).requires_grad_(False)
    return network


NETWORKS: dict[str, tuple[Callable[[], nn.Sequential], tuple[int, ...]]] = {
    "gaussian": (lambda: mlp(2, Gaussian(2)), (4,)),
    "one action": (lambda: mlp(1, Gaussian(1)), (4,)),
    "discrete": (lambda: mlp(3, discrete()), (4,)),
    "multi-discrete": (
        lambda: mlp(6, Apply(lambda x: Independent(Categorical(logits=x.view(-1, 2, 3) + PADDING), 1))),
        (4,),
    ),
    "critic": (lambda: mlp(1, Apply(lambda value: value_distribution(value[:, 0]))), (4,)),
    "convolution": (cnn, (5, 5, 2)),
    "sequence": (
        lambda: nn.Sequential(nn.Linear(4, 2), nn.ReLU(inplace=True), nn.Flatten(), discrete()),
        (3, 4),
    ),
    "partly frozen": (partly_frozen, (4,)),
}
every_network = pytest.mark.parametrize("name", NETWORKS)


@dataclass
class Case:
    network: nn.Sequential
    problem: Problem

    def jacobians(self, output: Callable[[Any], Tensor]) -> dict[str, Tensor]:
        def function(parameters: dict[str, Tensor]) -> Tensor:
            return output(functional_call(self.network, parameters, (self.problem.inputs,)))

        return jacrev(function)(self.trainable())

    def trainable(self) -> dict[str, Tensor]:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    def scores(self) -> dict[str, Tensor]:
        """Each layer's per-sample gradients of the log-likelihood, `[samples, outputs, columns]`."""
        return by_layer(self.jacobians(lambda d: d.log_prob(self.problem.targets)), batch_axes=1)

    def solve(self, curvature: Curvature, **options: Any) -> tuple[dict[str, Tensor], dict[str, Tensor], Any]:
        """Gradients and directions by parameter name, and the optimizer's state."""
        optimizer = NaturalGradient(self.network, curvature, **{"fisher": "empirical"} | options)
        proposal = optimizer.propose(self.problem)
        gradients = {name: proposal.gradients[p] for name, p in self.trainable().items()}
        directions = {name: proposal.directions[p] for name, p in self.trainable().items()}
        return gradients, directions, optimizer.state


@cache
def make(name: str, samples: int = 24, seed: int = 0) -> Case:
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    network = build().double()
    torch.manual_seed(seed)
    inputs, weights = torch.randn(samples, *shape).double(), torch.randn(samples).double()
    targets = network(inputs).sample()
    return Case(network, Problem(inputs, network, lambda d: -(weights * d.log_prob(targets)).mean(), targets))


def by_layer(tensors: dict[str, Tensor], batch_axes: int = 0) -> dict[str, Tensor]:
    """Join each layer's weight and bias into one matrix."""
    parts: dict[str, list[Tensor]] = {}
    for name, tensor in tensors.items():
        layer, kind = name.split(".")
        if kind != "log_std":
            parts.setdefault(layer, []).append(tensor.reshape(*tensor.shape[: batch_axes + 1], -1))
    return {layer: torch.cat(columns, dim=-1) for layer, columns in parts.items()}


def flat(tensors: dict[str, Tensor], batch_axes: int = 0) -> Tensor:
    return torch.cat([tensor.flatten(batch_axes) for tensor in tensors.values()], dim=-1)


def second_moment(rows: Tensor) -> Tensor:
    return rows.flatten(1).T @ rows.flatten(1) / len(rows)


def damped(matrix: Tensor, damping: float | Tensor = DAMPING) -> Tensor:
    return matrix + damping * torch.eye(len(matrix), dtype=matrix.dtype)


def kron(left: Tensor, right: Tensor) -> Tensor:
    return torch.kron(left.contiguous(), right.contiguous())


def factors(state: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    return state["output_factor"], state["input_factor"]


def assert_solves(matrix: Tensor, direction: Tensor, gradient: Tensor) -> None:
    assert_close(direction.flatten(), torch.linalg.solve(matrix, gradient.flatten()), rtol=1e-8, atol=1e-10)


def converged() -> HessianFree:
    return HessianFree(DAMPING, iterations=500, tolerance=1e-13, subsample=1.0)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(block, "CPU_CHUNK", 150)


@pytest.mark.parametrize("name", ["gaussian", "one action"])
def test_hessian_free_solves_with_the_dense_gaussian_fisher(name: str) -> None:
    case = make(name)
    old = case.network(case.problem.inputs)
    old = Normal(old.mean.detach(), old.stddev.detach())
    whitened = flat(case.jacobians(lambda d: d.mean / old.stddev), batch_axes=2)
    fisher = torch.einsum("nap,naq->pq", whitened, whitened) / len(whitened)
    actions = whitened.shape[1]
    fisher[-actions:, -actions:] += 2 * torch.eye(actions)

    def kl(*values: Tensor) -> Tensor:
        parameters = dict(zip(case.trainable(), values, strict=True))
        new = functional_call(case.network, parameters, (case.problem.inputs,))
        return kl_divergence(old, new.base_dist).sum(dim=1).mean()

    values = tuple(case.trainable().values())
    rows = zip(values, torch.autograd.functional.hessian(kl, values), strict=True)
    hessian = torch.cat([torch.cat([h.reshape(p.numel(), -1) for h in row], dim=1) for p, row in rows])
    assert_close(hessian, fisher)

    gradients, directions, _ = case.solve(converged())
    assert_solves(damped(fisher), flat(directions), flat(gradients))


@pytest.mark.parametrize("name", ["discrete", "multi-discrete", "convolution"])
def test_hessian_free_solves_with_the_dense_categorical_fisher(name: str) -> None:
    case = make(name)
    probs = getattr(old := case.network(case.problem.inputs), "base_dist", old).probs.flatten()
    scores = flat(case.jacobians(lambda d: getattr(d, "base_dist", d).logits.flatten()), batch_axes=1)
    fisher = scores.T @ (probs[:, None] * scores) / len(case.problem)
    gradients, directions, _ = case.solve(converged())
    assert_solves(damped(fisher), flat(directions), flat(gradients))


@pytest.mark.parametrize(("fisher", "multiple"), [("gaussian", 1), ("mse", 4)])
def test_the_critics_fisher_is_a_multiple_of_its_jacobians_second_moment(
    fisher: ValueFisher, multiple: int
) -> None:
    inputs = make("critic").problem.inputs
    network = mlp(1, Apply(lambda value: value_distribution(value[:, 0], fisher))).double()
    case = Case(network, Problem(inputs, network, lambda d: (d.mean - 1).square().mean()))
    dense = multiple * second_moment(flat(case.jacobians(lambda d: d.mean), batch_axes=1))
    plain, _, _ = case.solve(converged())
    gradients, directions, _ = case.solve(converged(), weight_decay=0.25)
    assert_close(flat(gradients), flat(plain) + 0.5 * flat(case.trainable()))
    assert_solves(damped(dense), flat(directions), flat(gradients))


def test_the_sampled_fisher_ignores_the_targets_and_approaches_the_true_one() -> None:
    torch.manual_seed(0)
    layer, inputs = nn.Linear(1, 1).double(), torch.full((20_000, 1), 3.0).double()
    problem = Problem(inputs, lambda x: value_distribution(layer(x)), lambda d: d.mean.mean(), 100 * inputs)
    optimizer = NaturalGradient(layer, Diagonal(), fisher="sampled")
    optimizer.propose(problem)
    # The estimate's relative standard error is 1%.
    assert_close(optimizer.state[""]["scales"], torch.tensor([[36.0, 4.0]]).double(), rtol=0.06, atol=0)


@every_network
def test_diagonal_divides_by_the_mean_squared_score(name: str) -> None:
    gradients, directions, _ = make(name).solve(Diagonal(DAMPING))
    for layer, scores in make(name).scores().items():
        expected = by_layer(gradients)[layer] / (scores.square().mean(dim=0) + DAMPING)
        assert_close(by_layer(directions)[layer], expected)


class Doubled(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return 2 * super().forward(x)


@pytest.mark.parametrize("curvature", [Diagonal, KFAC, EKFAC, TENGraD])
def test_layers_without_a_block_get_the_diagonal(curvature: Callable[[float], Curvature]) -> None:
    torch.manual_seed(0)
    grouped = nn.Unflatten(1, (2, 1, 2)), nn.Conv2d(2, 2, 1, groups=2), nn.Flatten()
    layers = nn.Linear(4, 4), nn.LayerNorm(4), nn.PReLU(), *grouped, Doubled(4, 3), discrete()
    network, inputs, targets = (
        nn.Sequential(*layers).double(),
        torch.randn(9, 4).double(),
        torch.arange(9) % 3,
    )
    case = Case(network, Problem(inputs, network, lambda d: -d.log_prob(targets).mean(), targets))
    gradients, directions, _ = case.solve(curvature(DAMPING))
    for name, scores in case.jacobians(lambda d: d.log_prob(targets)).items():
        if not name.startswith("0."):
            assert_close(directions[name], gradients[name] / (scores.square().mean(dim=0) + DAMPING))


@every_network
@pytest.mark.parametrize(
    ("samples", "settings", "kept"),
    [
        (2, {"iterations": 1}, {"scores", "cholesky"}),
        (100, {"iterations": 1}, {"cholesky"}),
        (24, {"iterations": 500, "tolerance": 1e-13, "most_bytes": 0}, {"basis"}),
    ],
)
def test_tengrad_solves_with_the_dense_block(name: str, samples: int, settings: dict, kept: set) -> None:
    case = make(name, samples)
    gradients, directions, state = case.solve(TENGraD(DAMPING, refresh_every=2, **settings))
    for layer, scores in case.scores().items():
        assert_solves(damped(second_moment(scores)), by_layer(directions)[layer], by_layer(gradients)[layer])
    assert kept in [set(own["inverse"]) for own in state.values()]


@pytest.mark.parametrize("samples", [3, 100])
def test_tengrad_reuses_its_inverse_until_it_is_due_and_saves_none_that_is_spent(samples: int) -> None:
    cases = [make("convolution", samples, seed) for seed in range(3)]
    network = cases[0].network
    optimizer = NaturalGradient(network, TENGraD(DAMPING, refresh_every=2), fisher="empirical")
    for case, source in zip(cases, (0, 0, 2), strict=True):
        proposal = optimizer.propose(replace(case.problem, predict=network))
        gradients, directions = (
            by_layer({name: found[each] for name, each in network.named_parameters()})
            for found in proposal[2:]
        )
        for layer, scores in cases[source].scores().items():
            assert_solves(damped(second_moment(scores)), directions[layer], gradients[layer])
        assert {"inverse" in own for own in optimizer.state.values()} == {case is not cases[1]}


@every_network
def test_kfac_solves_with_the_kronecker_product_of_the_damped_factors(name: str) -> None:
    gradients, directions, state = make(name).solve(KFAC(DAMPING))
    for layer, gradient in by_layer(gradients).items():
        outputs, inputs = factors(state[layer])
        pi, root = (inputs.diag().mean() / outputs.diag().mean()).sqrt(), math.sqrt(DAMPING)
        dense = kron(damped(outputs, root / pi), damped(inputs, root * pi))
        assert_solves(dense, by_layer(directions)[layer], gradient)


@pytest.mark.parametrize("name", ["gaussian", "discrete", "critic", "partly frozen"])
def test_kfacs_factors_are_exact_for_one_sample(name: str) -> None:
    _, _, state = make(name, samples=1).solve(KFAC())
    for layer, scores in make(name, samples=1).scores().items():
        assert_close(kron(*factors(state[layer])), second_moment(scores))


def test_kfacs_convolution_factors_sum_deltas_and_average_patches_over_positions() -> None:
    layer = nn.Conv2d(1, 1, (1, 2)).double()
    images = torch.tensor([[[[1.0, 2.0, 3.0]]], [[[0.0, 0.0, 0.0]]]]).double()
    targets = layer(images).detach() + torch.tensor([1.0, 2.0])
    problem = Problem(images, lambda x: Normal(layer(x), 1.0), lambda d: d.mean.mean(), targets)
    optimizer = NaturalGradient(layer, KFAC(), fisher="empirical")
    optimizer.propose(problem)
    outputs, inputs = factors(optimizer.state[""])
    assert outputs.item() == pytest.approx(1 + 4)
    assert (4 * inputs).tolist() == [[5, 8, 3], [8, 13, 5], [3, 5, 4]]


@every_network
def test_ekfac_keeps_the_blocks_diagonal_in_the_eigenbasis_and_errs_less_than_kfac(name: str) -> None:
    gradients, directions, state = make(name).solve(EKFAC(DAMPING, decay=0.0))
    _, _, kfac_state = make(name).solve(KFAC())
    for layer, scores in make(name).scores().items():
        exact, kfac = second_moment(scores), kron(*factors(kfac_state[layer]))
        basis, scales = kron(*state[layer]["basis"]), state[layer]["scales"].flatten()
        rotated_kfac = basis.T @ kfac @ basis
        assert_close(rotated_kfac, rotated_kfac.diag().diag())
        assert_close(scales, (basis.T @ exact @ basis).diag())
        ekfac = basis @ scales.diag() @ basis.T
        assert (ekfac - exact).norm() <= (kfac - exact).norm() + 1e-12
        assert_solves(damped(ekfac), by_layer(directions)[layer], by_layer(gradients)[layer])


@pytest.mark.parametrize("curvature", [Diagonal, KFAC, EKFAC, TENGraD])
def test_the_log_stds_block_is_twice_the_identity(curvature: Callable[[float], Curvature]) -> None:
    gradients, directions, _ = make("gaussian").solve(curvature(DAMPING))
    assert_close(directions["3.log_std"], gradients["3.log_std"] / (2 + DAMPING))


def test_a_log_std_shared_by_three_actions_has_three_times_the_curvature() -> None:
    network = mlp(3, Gaussian(1)).double()
    case = Case(network, Problem(make("gaussian").problem.inputs, network, lambda d: d.entropy().mean()))
    head = network[3].log_std
    direction = NaturalGradient(network, KFAC(DAMPING)).propose(case.problem).directions[head]
    assert direction.item() == pytest.approx(3 / (6 + DAMPING))


@pytest.mark.parametrize(("curvature", "key"), [(Diagonal, "scales"), (KFAC, "input_factor")])
def test_decay_is_the_weight_of_the_history(curvature: Callable[..., Curvature], key: str) -> None:
    first, second = make("gaussian"), make("gaussian", seed=1)
    optimizer = NaturalGradient(first.network, curvature(decay=0.9), fisher="empirical")
    optimizer.propose(first.problem)
    optimizer.propose(
        Problem(second.problem.inputs, first.network, second.problem.loss, second.problem.targets)
    )
    old, new = (case.solve(curvature())[2]["0"][key] for case in (first, second))
    assert_close(optimizer.state["0"][key], 0.9 * old + 0.1 * new)


def test_ekfacs_scales_restart_from_the_eigenvalues() -> None:
    case = make("gaussian")
    outputs, inputs = map(torch.linalg.eigvalsh, factors(case.solve(KFAC())[2]["0"]))
    blended, fresh = (case.solve(EKFAC(decay=decay))[2]["0"]["scales"] for decay in (0.9, 0.0))
    assert_close(blended, 0.9 * torch.outer(outputs, inputs) + 0.1 * fresh)


@pytest.mark.parametrize("curvature", [KFAC, EKFAC])
def test_the_basis_is_refreshed_on_schedule(curvature: Callable[..., Curvature]) -> None:
    case = make("gaussian")
    optimizer, bases = NaturalGradient(case.network, curvature(refresh_every=2), fisher="sampled"), []
    for _ in range(4):
        optimizer.propose(case.problem)
        bases.append(optimizer.state["0"]["basis"][0].clone())
    assert [torch.equal(bases[i], bases[i + 1]) for i in range(3)] == [True, False, True]


@pytest.mark.parametrize("name", ["gaussian", "convolution"])
@pytest.mark.parametrize("curvature", [HessianFree, Diagonal, KFAC, EKFAC, TENGraD])
def test_directions_descend_change_nothing_and_tend_to_the_gradient(
    name: str, curvature: Callable[[float], Curvature]
) -> None:
    case = make(name)
    before, true_gradient = flat(case.trainable()), flat(case.jacobians(case.problem.loss))
    gradients, directions, _ = case.solve(curvature(DAMPING), fisher="sampled")
    assert flat(gradients) @ flat(directions) > 0
    assert_close(flat(gradients), true_gradient)
    assert torch.equal(flat(case.trainable()), before)
    assert all(parameter.grad is None for parameter in case.network.parameters())
    assert not any(layer._forward_hooks for layer in case.network.modules())
    _, directions, _ = case.solve(curvature(1e18))
    assert_close(1e18 * flat(directions), true_gradient)
