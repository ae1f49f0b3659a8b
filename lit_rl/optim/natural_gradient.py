"""The natural-gradient optimizer."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import optree
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from lit_rl.core import at_least, one_of, positive
from lit_rl.functional.line_search import Outcome, Trial
from lit_rl.optim.curvature import ALONE, Average, ByParameter, Curvature
from lit_rl.optim.distributions import mean_kl, snapshot
from lit_rl.optim.forward_pass import Fisher, ForwardPass
from lit_rl.optim.problem import Problem
from lit_rl.optim.step_rules import LineSearch, StepRule

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class Proposal(NamedTuple):
    """The distribution and the loss before a step, the gradient there, and the direction to step against."""

    distribution: Distribution
    loss: Tensor
    gradients: ByParameter
    directions: ByParameter


class NaturalGradient(torch.optim.Optimizer):
    """Steps against `(F + damping * I)^-1 g`, by a length that is measured in KL divergence.

    `step` takes a `Problem` and computes its own gradients: it neither reads nor writes `.grad`.

    For data-parallel training, set `average` to a function that gives the mean over ranks of each tensor in
    a list. Ranks that start equal, with batches of one size, then take the step of their joint batch.
    `on_gradients`, if set, is shown the loss and the gradients before each step, and may change them.

    Args:
        module: The network whose trainable parameters are optimized.
        curvature: The approximation of the Fisher matrix `F`.
        step_size: The rule for a step's length. The default is `LineSearch()`.
        max_kl: The mean KL divergence that the curvature expects of a full step.
        fisher: Whether `F` comes from targets drawn from the predicted distribution (`sampled`), or from
            the observed ones (`empirical`). `HessianFree` needs neither.
        weight_decay: Adds this times the sum of the squared parameters to the loss. It adds no curvature.
    """

    def __init__(
        self,
        module: nn.Module,
        curvature: Curvature,
        step_size: StepRule | None = None,
        max_kl: float = 0.01,
        fisher: Fisher = "sampled",
        weight_decay: float = 0.0,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"NaturalGradient takes the nn.Module itself, got {type(module).__name__}.")
        curvature.layers(module)  # An unsupported layer is refused now, not after the first rollout.
        defaults = {
            "max_kl": positive("max_kl", max_kl, below=math.inf),
            "weight_decay": at_least("weight_decay", weight_decay, 0),
            "curvature": type(curvature).__name__,
        }
        super().__init__(module.parameters(), defaults)
        self.module, self.curvature = module, curvature
        self.step_size = LineSearch() if step_size is None else step_size
        self.fisher = one_of("fisher", fisher, get_args(Fisher))
        self.average: Average = ALONE
        self.on_gradients: Callable[[Tensor, ByParameter], None] | None = None

    def step(self, problem: Problem, kl_share: float = 1.0) -> dict[str, Tensor]:  # type: ignore[override]
        """Take one step, or leave the parameters exactly as they are if none is acceptable.

        Args:
            kl_share: The share of `max_kl` that this step is sized for.

        Returns:
            0-d tensors, equal on all ranks: the `loss` before the step (without weight decay), its
            `improvement` (with weight decay), the measured `kl`, the `step_size`, whether a step was
            `accepted` (1 or 0), and the number of rejected sizes, `backtracks`.
        """
        proposal = self.propose(problem)
        outcome = self._move(problem, proposal, measures=True, kl_share=kl_share)
        report = {
            "improvement": outcome.trial.improvement,
            "kl": outcome.trial.kl,
            "step_size": outcome.step_size,
            "accepted": outcome.accepted,
            "backtracks": outcome.backtracks,
        }
        return {"loss": proposal.loss} | {key: proposal.loss.new_tensor(x) for key, x in report.items()}

    def descend(self, problem: Problem) -> Tensor:
        """As `step`, but returns only the loss, which saves a pass where the step's size needs no trial."""
        proposal = self.propose(problem)
        self._move(problem, proposal, measures=self.step_size.needs_trials)
        return proposal.loss

    @torch.enable_grad()
    def propose(self, problem: Problem) -> Proposal:
        """Update the curvature and find the direction, without moving the parameters."""
        self._refuse_unrepeatable_layers()
        layers, subsampled = self.curvature.layers(self.module), self.curvature.subsample < 1
        forward = ForwardPass(problem, {} if subsampled else layers, self.fisher)
        start = snapshot(forward.distribution)
        loss, gradients = self._differentiate(problem.loss(forward.distribution))
        if self.on_gradients is not None:
            self.on_gradients(loss, gradients)
        if subsampled:
            forward = ForwardPass(problem.subsample(self.curvature.subsample), layers, self.fisher)
        directions = self.curvature.solve(forward, gradients, self.state, self.average)  # type: ignore[arg-type]
        return Proposal(start, loss, gradients, directions)

    def _differentiate(self, loss: Tensor) -> tuple[Tensor, ByParameter]:
        """The loss and its gradients over all ranks. Frozen and unused parameters have none."""
        if loss.ndim != 0 or not loss.requires_grad:
            raise ValueError("loss must give a scalar that depends on the module's trainable parameters.")
        group = self.param_groups[0]
        trainable = [parameter for parameter in group["params"] if parameter.requires_grad]
        found = torch.autograd.grad(loss, trainable, retain_graph=True, allow_unused=True)
        local = {p: gradient for p, gradient in zip(trainable, found, strict=True) if gradient is not None}
        if not local:
            raise ValueError("loss depends on none of the parameters of the optimizer's module.")
        loss, *means = self.average([loss.detach(), *local.values()])
        decay = 2 * group["weight_decay"]
        return loss, {p: mean.add(p.detach(), alpha=decay) for p, mean in zip(local, means, strict=True)}

    @torch.no_grad()
    def _move(self, problem: Problem, proposal: Proposal, measures: bool, kl_share: float = 1.0) -> Outcome:
        max_kl, weight_decay = (self.param_groups[0][key] for key in ("max_kl", "weight_decay"))
        slope = _dot(proposal.gradients, proposal.directions)
        if not 0 < slope < math.inf:
            return Outcome()
        start = {parameter: parameter.clone() for parameter in proposal.gradients}
        current = {parameter: parameter for parameter in start}

        def place(size: float) -> None:
            for parameter, origin in start.items():
                parameter.copy_(origin.sub(proposal.directions[parameter], alpha=size) if size else origin)

        def objective(loss: Tensor) -> float:
            return float(loss) + (weight_decay * _dot(current, current) if weight_decay else 0.0)

        def attempt(size: float) -> Trial:
            if not measures:
                return Outcome().trial
            place(size)
            distribution = problem.predict(problem.inputs)
            loss, kl = self.average(
                [problem.loss(distribution), mean_kl(proposal.distribution, distribution)]
            )
            return Trial(before - objective(loss), float(kl))

        before, outcome = objective(proposal.loss), Outcome()
        try:
            outcome = self.step_size.choose(
                attempt, math.sqrt(2 * kl_share * max_kl / (slope + 1e-8)), slope, max_kl
            )
        finally:
            place(outcome.step_size)
        return outcome

    def _refuse_unrepeatable_layers(self) -> None:
        for name, layer in self.module.named_modules():
            if layer.training and (
                isinstance(layer, _BATCH_NORMS) or (isinstance(layer, _DROPOUTS) and layer.p)
            ):
                raise ValueError(
                    f"The {type(layer).__name__} layer '{name}' is in training mode, where a sample's output "
                    "depends on chance or on other samples and a step cannot be measured. Call eval() on it."
                )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("NaturalGradient sizes one step for the whole module, so it has one group only.")
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved, own = state_dict["param_groups"][0].get("curvature"), type(self.curvature).__name__
        if saved != own:
            raise ValueError(f"The saved state is for the curvature {saved}, but this optimizer has {own}.")
        super().load_state_dict(state_dict)
        # State is keyed by layer name, so torch leaves its float64 alone, but neither copies nor moves it.
        device = self.param_groups[0]["params"][0].device
        state: Any = dict(self.state)
        state = optree.tree_map(lambda x: x.to(device, copy=True) if isinstance(x, Tensor) else x, state)
        self.state = defaultdict(dict, state)

    def __getstate__(self) -> dict[str, Any]:
        own = ("module", "curvature", "step_size", "fisher", "average", "on_gradients")
        return super().__getstate__() | {name: getattr(self, name) for name in own}


def _dot(left: ByParameter, right: ByParameter) -> float:
    return float(torch.stack([(left[key].double() * right[key]).sum() for key in left]).sum())
