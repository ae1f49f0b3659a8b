"""What an algorithm calls in order to learn, whatever the precision, the ranks and the compile mode."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Adam, Optimizer

from lit_rl.core import Clock
from lit_rl.engine.accelerator import Accelerator, CompileMode
from lit_rl.engine.products import large_products
from lit_rl.engine.ranks import Ranks

Method = TypeVar("Method", bound=Callable[..., Any])

AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def accelerated(method: Method) -> Method:
    """Lets the engine run an algorithm's method under autocast, and compiled whole.

    The method takes and returns tensors, alone or in tuples and dicts. It must not read a tensor's value in
    Python, and once compiled only its tensor operations run. What it returns is detached.
    """

    @functools.wraps(method)
    def run(self: Any, *arguments: Any) -> Any:
        return self.engine.accelerator.run(
            self.routine_prefix + method.__name__, method.__get__(self), arguments
        )

    return cast(Method, run)


class Engine:
    def __init__(self, module: LightningModule, mode: CompileMode, clock: Clock, ranks: Ranks) -> None:
        self.ranks = ranks
        self.device = module.trainer.strategy.root_device
        self.autocast_type = AUTOCAST_TYPES.get(module.trainer.precision)
        self.scaler = getattr(module.trainer.precision_plugin, "scaler", None)
        self.accelerator = Accelerator(module, mode, clock, self._autocast, ranks)
        self._rates: list[tuple[Optimizer, int, Tensor]] = []

    def adopt(self, optimizers: list[Optimizer]) -> None:
        """Readies the optimizers, once any saved state has been loaded into them."""
        self.accelerator.optimizers = optimizers
        for optimizer in optimizers:
            if isinstance(optimizer, Adam):
                optimizer._step_supports_amp_scaling = True  # type: ignore[attr-defined]
                for index, group in enumerate(optimizer.param_groups):
                    group.update(fused=True, foreach=None, capturable=self.device.type == "cuda")
                    self._rates.append((optimizer, index, torch.zeros((), device=self.device).float()))
        if self.scaler is not None:
            self.scaler.scale(torch.ones((), device=self.device))  # creates the scale before any trace does

    @contextmanager
    def cycle(self) -> Iterator[None]:
        """Surrounds a cycle. Only accelerated methods run under autocast; the rest keeps full precision."""
        clock = self.accelerator.clock
        first_step = clock.env_steps
        self._keep_rates_in_tensors()
        self.accelerator.start_cycle()
        with torch.autocast(self.device.type, enabled=False):
            yield
        self.accelerator.end_cycle(clock.env_steps - first_step)

    def minimize(self, loss: Tensor, optimizer: Optimizer, max_grad_norm: float | None = None) -> Any:
        """One step on the mean gradient over ranks. Returns its norm, or None if it is not clipped.

        Only the optimizer's own parameters are differentiated, so other networks need no freezing.
        """
        self.accelerator.minimized = True
        parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        with torch.autocast(self.device.type, enabled=False):
            scaled = loss if self.scaler is None else self.scaler.scale(loss)
            gradients = torch.autograd.grad(scaled, parameters, materialize_grads=True)
            for parameter, gradient in zip(parameters, self.ranks.average(list(gradients)), strict=True):
                # Fused optimizers read both as flat memory, whatever their strides.
                same_layout = gradient.stride() == parameter.stride()
                parameter.grad = gradient if same_layout else torch.empty_like(parameter).copy_(gradient)
            try:
                return self._step(optimizer, parameters, max_grad_norm)
            finally:
                for parameter in parameters:
                    parameter.grad = None

    @contextmanager
    def large_step(self) -> Iterator[None]:
        """Gives eager work on a whole rollout all of this rank's cores, and the quickest matrix products."""
        torch.set_num_threads(self.accelerator.threads)
        try:
            with large_products():
                yield
        finally:
            self.accelerator.choose_threads()

    def moments(self, rows: Tensor) -> tuple[int, Tensor, Tensor]:
        """The count, mean and biased variance along the first axis, over the rows of all ranks."""
        (mean,) = self.ranks.average([rows.mean(dim=0)])
        (variance,) = self.ranks.average([(rows - mean).square().mean(dim=0)])
        return len(rows) * self.ranks.size, mean, variance

    def share_statistics(self, layers: list[torch.nn.Module]) -> None:
        """Gives every rank the mean of these layers' running statistics."""
        statistics = [each for layer in layers for each in layer.buffers() if each.is_floating_point()]
        if statistics and self.ranks.size > 1:
            torch._foreach_copy_(statistics, self.ranks.average(statistics))

    def set_rate(self, optimizer: Optimizer, rate: float) -> None:
        for group in optimizer.param_groups:
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def standardise(self, rows: Tensor) -> Tensor:
        """Gives each column a mean of 0 and a spread of 1, over the rows of all ranks."""
        _, mean, variance = self.moments(rows)
        return (rows - mean) / (variance.sqrt() + 1e-8)

    def exceeds(self, value: Tensor, limit: float) -> bool:
        """Whether the mean over ranks is above `limit`, so that every rank takes the same branch."""
        return bool(self.ranks.average([value])[0] > limit)

    def _step(
        self, optimizer: Optimizer, parameters: list[Tensor], max_grad_norm: float | None
    ) -> Tensor | None:
        if self.scaler is not None:
            self.scaler.unscale_(optimizer)
        norm = None
        if max_grad_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
        if self.scaler is None:
            optimizer.step()
        else:
            self.scaler.step(optimizer)
            self.scaler.update()
        return norm

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        if self.autocast_type is None:
            yield
            return
        # A cached low-precision weight would outlive the optimizer step that changes it.
        with torch.autocast(self.device.type, self.autocast_type, cache_enabled=False):
            yield

    def _keep_rates_in_tensors(self) -> None:
        """Moves a number that a schedule or callback assigned to `group["lr"]` into the group's tensor."""
        for optimizer, index, rate in self._rates:
            group = optimizer.param_groups[index]
            if group["lr"] is not rate:
                group["lr"] = rate.fill_(float(group["lr"]))
