"""What an algorithm calls in order to learn, whatever the precision, the ranks and the compile mode."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lit_rl.core import Clock, Unit
from lit_rl.engine.compilation.compiler import CompileMode, Compiler
from lit_rl.engine.compilation.loops import run_units
from lit_rl.engine.compilation.optimizer_steps import traced_step
from lit_rl.engine.distribution.ranks import Ranks
from lit_rl.engine.gradient_hooks import GradientHooks
from lit_rl.engine.rates import Rates
from lit_rl.tuning.matmuls import large_matmuls
from lit_rl.tuning.subnormals import flush_subnormals

AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def accelerated[Method: Callable[..., Any]](method: Method) -> Method:
    """Lets the engine run an algorithm's method under autocast, and compiled whole.

    The method takes and returns tensors, alone or in tuples and dicts. It must not read a tensor's value in
    Python, and once compiled only its tensor operations run. What it returns is detached.
    """

    @functools.wraps(method)
    def run(self: Any, *arguments: Any) -> Any:
        name = self.routine_prefix + _name_of(self, method, run)
        return self.engine.compiler.run(name, method.__get__(self), arguments, self.engine.may_compile)

    return made_of()(cast(Method, run))


def made_of[Method: Callable[..., Any]](*parts: str) -> Callable[[Method], Method]:
    """Marks a method that only calls these accelerated ones, and branches only on `engine.is_due`.

    It is then compiled whole with them, unless a subclass has put plain Python in the place of one.
    """

    def mark(method: Method) -> Method:
        method.accelerated_parts = method, parts  # type: ignore[attr-defined]
        return method

    return mark


def is_accelerated(method: object) -> bool:
    """A further decorator copies the mark, but its own Python is not ours to leave out."""
    function, owner = getattr(method, "__func__", None), getattr(method, "__self__", None)
    marked, parts = getattr(function, "accelerated_parts", (None, ()))
    return (
        marked is not None
        and marked is function
        and all(is_accelerated(getattr(owner, each)) for each in parts)
    )


def _name_of(algorithm: Any, method: Callable[..., Any], wrapper: Callable[..., Any]) -> str:
    """A method that a subclass overrides, and calls through `super()`, is a routine of its own."""
    is_overridden = getattr(type(algorithm), method.__name__, wrapper) is not wrapper
    return method.__qualname__ if is_overridden else method.__name__


class Engine:
    rates: Rates
    may_compile = True

    def __init__(
        self, module: LightningModule, mode: CompileMode, clock: Clock, ranks: Ranks, cuda_graphs: CompileMode
    ) -> None:
        self.ranks = ranks
        self.device = module.trainer.strategy.root_device
        self.autocast_type = AUTOCAST_TYPES.get(module.trainer.precision)
        self.scaler = getattr(module.trainer.precision_plugin, "scaler", None)
        self.compiler = Compiler(module, mode, clock, self._autocast, ranks, cuda_graphs)
        self.hooks = GradientHooks(module)
        if self.hooks.defined:
            self.compiler.stay_eager(f"a graph would not call {self.hooks.defined[0]}")

    def start(self) -> None:
        """Once any saved state has been loaded."""
        self.rates.fuse(self.device)
        if self.scaler is not None:
            self.scaler.scale(torch.ones((), device=self.device))  # creates the scale before any trace does

    @contextmanager
    def cycle(self) -> Iterator[None]:
        """Surrounds a cycle. Only accelerated methods run under autocast; the rest keeps full precision."""
        clock = self.compiler.clock
        first_step = clock.env_steps
        self.rates.keep_in_tensors()
        self.compiler.start_cycle()
        with torch.autocast(self.device.type, enabled=False):
            yield
        flush_subnormals(self.rates.optimizers)
        self.compiler.end_cycle(clock.env_steps - first_step)

    def run_units(self, units: Sequence[Unit]) -> list[object]:
        return run_units(self.compiler, units)

    def is_due(self, period: int, offset: int = 0) -> bool:
        """Whether `clock.updates + offset` is a multiple of `period`. Each answer gets a graph of its own."""
        return self.compiler.is_due(period, offset)

    @contextmanager
    def eagerly(self, is_needed: bool) -> Iterator[None]:
        """For an accelerated method that, in this run, has to read a tensor's value."""
        self.may_compile = not is_needed
        try:
            yield
        finally:
            self.may_compile = True

    def minimize(self, loss: Tensor, optimizer: Optimizer, max_grad_norm: float | None = None) -> Any:
        """One step on the mean gradient over ranks. Returns its norm, or None if it is not clipped.

        Only the optimizer's own parameters are differentiated, so other networks need no freezing.
        """
        self.compiler.minimized = True
        parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        with torch.autocast(self.device.type, enabled=False):
            scaled = loss if self.scaler is None else self.scaler.scale(loss)
            self.hooks.call("on_before_backward", loss)
            gradients = torch.autograd.grad(scaled, parameters, materialize_grads=True)
            for parameter, gradient in zip(parameters, self.ranks.average(list(gradients)), strict=True):
                # Fused optimizers read both as flat memory, whatever their strides.
                same_layout = gradient.stride() == parameter.stride()
                parameter.grad = gradient if same_layout else torch.empty_like(parameter).copy_(gradient)
            try:
                self.hooks.call("on_after_backward")
                norm = self._step(optimizer, parameters, max_grad_norm)
                self.hooks.call("on_before_zero_grad", optimizer)
                return norm
            finally:
                for parameter in parameters:
                    parameter.grad = None

    @contextmanager
    def large_step(self) -> Iterator[None]:
        """Gives eager work on a whole rollout all of this rank's cores, and the quickest matmuls."""
        torch.set_num_threads(self.compiler.threads)
        try:
            with large_matmuls():
                yield
        finally:
            self.compiler.choose_threads()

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

    def show_gradients(self, optimizer: Optimizer, loss: Tensor, gradients: dict[Tensor, Tensor]) -> None:
        """Calls the hooks for an optimizer that differentiates by itself. They may change the gradients."""
        self.hooks.call("on_before_backward", loss)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        self.hooks.call("on_after_backward")
        self.hooks.call("on_before_optimizer_step", optimizer)
        self.hooks.call("on_before_zero_grad", optimizer)
        for parameter in gradients:
            gradients[parameter] = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = None

    def standardise(self, rows: Tensor) -> Tensor:
        """Gives each column a mean of 0 and a standard deviation of 1, over the rows of all ranks."""
        precise = rows.double()  # so that one reduction serves for both moments
        mean, square = self.ranks.average([precise.mean(dim=0), precise.square().mean(dim=0)])
        deviation = (square - mean.square()).clamp(min=0).sqrt()
        return (rows - mean.to(rows.dtype)) / (deviation.to(rows.dtype) + 1e-8)

    def exceeds(self, value: Tensor, limit: float) -> bool:
        """Whether the mean over ranks is above `limit`, so that every rank takes the same branch."""
        return bool(self.ranks.average([value])[0] > limit)

    def _step(
        self, optimizer: Optimizer, parameters: list[Tensor], max_grad_norm: float | None
    ) -> Tensor | None:
        if self.scaler is not None:
            self.scaler.unscale_(optimizer)
        self.hooks.call("on_before_optimizer_step", optimizer)
        norm = None
        if max_grad_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
        if isinstance(optimizer, torch.optim.Adam):  # fused, and so free of host reads already
            optimizer.step() if self.scaler is None else self.scaler.step(optimizer)
        else:
            self._step_unless_overflowed(optimizer, parameters)
        if self.scaler is not None:
            self.scaler.update()
        return norm

    def _step_unless_overflowed(self, optimizer: Optimizer, parameters: list[Tensor]) -> None:
        is_finite = None
        if self.scaler is not None:
            is_finite = torch.stack([each.grad.isfinite().all() for each in parameters]).all()  # type: ignore[union-attr]
        if self.compiler.is_tracing:
            traced_step(optimizer, is_finite)
        elif is_finite is None or is_finite:
            optimizer.step()
        else:
            self.compiler.is_untypical = True

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        if self.autocast_type is None:
            yield
            return
        # A cached low-precision weight would outlive the optimizer step that changes it.
        with torch.autocast(self.device.type, self.autocast_type, cache_enabled=False):
            yield
