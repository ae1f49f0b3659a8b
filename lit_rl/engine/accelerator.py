"""Runs each accelerated function, eagerly or compiled."""

import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal

import optree
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_rl.core import Clock
from lit_rl.engine.cuda_graphs import CudaGraphed
from lit_rl.engine.products import cpp_compiler, generating_is_faster, large_products
from lit_rl.engine.ranks import Ranks
from lit_rl.engine.routines import Key, Routines
from lit_rl.errors import RunError, SetupError, notices

CompileMode = Literal["auto"] | bool

MOST_RECOMPILATIONS = 2


class Accelerator:
    """A routine's first call is eager: that creates optimizer state and shows errors as plain tracebacks."""

    def __init__(
        self,
        module: nn.Module,
        mode: CompileMode,
        clock: Clock,
        precision: Callable[[], Any],
        ranks: Ranks,
    ) -> None:
        self.module, self.mode, self.clock, self.precision = module, mode, clock, precision
        self.speaks, self.threads = ranks.rank == 0, min(torch.get_num_threads(), ranks.cores)
        self.optimizers: list[Optimizer] = []
        may_generate = mode is not False and ranks.device.type == "cpu" and generating_is_faster()
        self.routines = Routines(module, forced=mode is True, may_generate=may_generate)
        self.compiled: dict[Key, Callable[..., Any]] = {}
        self.minimized = False
        self._assumptions: Any = None
        self._recompilations = 0
        self._said: set[str] = set()
        self._threads_before = torch.get_num_threads()
        self.choose_threads()
        if mode is not False and not shutil.which(compiler := cpp_compiler()):
            if mode is True:
                raise SetupError(f"Compiling needs a C++ compiler, and {compiler} was not found.")
            self._stay_eager("no C++ compiler was found")

    def run(self, name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        inputs: list[Tensor]
        inputs, structure = optree.tree_flatten(arguments)  # type: ignore[arg-type]
        key = (name, *[(str(tensor.dtype), *tensor.shape) for tensor in inputs])
        routine = self.routines[key]
        routine.calls += 1
        self._use_threads(self.routines.uses_threads(key))
        with large_products() if routine.is_large else nullcontext():
            if routine.compile and routine.calls > 1 and self.mode is not False and inputs:
                inputs = [tensor.contiguous() for tensor in inputs]
                if key not in self.compiled:
                    self._compile(key, lambda *inputs: function(*structure.unflatten(inputs)), inputs)
                if key in self.compiled:
                    return self.compiled[key](*inputs)
            self.minimized = False
            with self.precision():
                outputs = function(*arguments)
            routine.learns |= self.minimized
            return optree.tree_map(Tensor.detach, outputs) if torch.is_grad_enabled() else outputs

    def start_cycle(self) -> None:
        """Drops graphs that a callback has outdated, by changing a setting or replacing a tensor."""
        self.choose_threads()
        if self.mode is False:
            return
        layers = list(self.module.modules())
        if any(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks for layer in layers):
            self._stay_eager("a network has hooks, which a compiled graph would not call")
            return
        assumptions = _assumptions(layers, self.optimizers)
        if self.compiled and assumptions != self._assumptions:
            self.compiled.clear()
            self._recompilations += 1
            if self._recompilations > MOST_RECOMPILATIONS:
                self._stay_eager("settings keep changing; keep a value that follows a schedule in a tensor")
        self._assumptions = assumptions

    def end_cycle(self, cycle_steps: int) -> None:
        generated = {key for key in self.compiled if self.routines[key].generate_products}
        self.routines.plan((self.clock.total_steps - self.clock.env_steps) / max(cycle_steps, 1))
        for key in self.compiled.keys() - generated:
            if self.routines[key].generate_products:  # as a resumed run would from here on
                del self.compiled[key]
        self.choose_threads()
        learning = [routine for routine in self.routines.values() if routine.learns]
        if self.mode == "auto" and learning and not any(routine.compile for routine in learning):
            self._say("Updates run eagerly: too few are left to repay compiling them.")

    def close(self) -> None:
        torch.set_num_threads(self._threads_before)

    def choose_threads(self) -> None:
        """One, until an update is large: threads that meet after each tiny step stall on a busy machine."""
        self._use_threads(any(each.is_large and each.learns for each in self.routines.values()))

    def _use_threads(self, is_large: bool) -> None:
        if (wanted := self.threads if is_large else 1) != torch.get_num_threads():
            torch.set_num_threads(wanted)

    def _compile(self, key: Key, function: Callable[..., Any], inputs: list[Tensor]) -> None:
        started = time.perf_counter()
        from lit_rl.engine.tracing import compile_whole

        try:
            threads = self.threads if self.routines.uses_threads(key) else 1
            generate = self.routines[key].generate_products
            compiled = compile_whole(self.precision()(function), inputs, threads, generate)
            self.compiled[key] = CudaGraphed(compiled) if inputs[0].is_cuda else compiled
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            cause = f"`{key[0]}` could not be compiled ({type(error).__name__}: {first_line})"
            if self.mode is True:
                raise RunError(f"{cause}. Use `--compile auto` or `false`.") from error
            self._stay_eager(cause)
        finally:
            self.clock.compile_seconds += time.perf_counter() - started

    def _stay_eager(self, cause: str) -> None:
        self.mode = False
        self.compiled.clear()
        self._say(f"Running eagerly: {cause}.")

    def _say(self, line: str) -> None:
        if self.speaks and line not in self._said:
            self._said.add(line)
            notices.warning(line)


def _assumptions(layers: list[nn.Module], optimizers: list[Optimizer]) -> list[Any]:
    """The Python values and the tensor addresses that a compiled graph takes as fixed."""
    found: list[Any] = []
    for layer in layers:
        found += [value for name, value in vars(layer).items() if not name.startswith("_")]
        found += [*layer._parameters.values(), *layer._buffers.values()]
    for optimizer in optimizers:
        found += [value for group in optimizer.param_groups for value in group.values()]
        found.append(id(optimizer.state))
    return [
        (value.data_ptr(), value.requires_grad) if isinstance(value, Tensor) else value
        for value in found
        if isinstance(value, Tensor | int | float | str | tuple | None)
    ]
