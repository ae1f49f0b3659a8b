"""Decides, for each accelerated function, whether it runs eagerly or compiled, and runs it."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import optree
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_rl.core import Clock
from lit_rl.engine.cuda_graphs import CudaGraphed
from lit_rl.engine.products import LARGE_PRODUCT, large_products
from lit_rl.engine.ranks import Ranks
from lit_rl.errors import RunError, SetupError, notices

CompileMode = Literal["auto"] | bool

# Calls that repay a run's first graph, of about 12 s, by saving 1 ms an update or 0.15 ms an action.
UPDATES_TO_REPAY = 12_000
OTHER_CALLS_TO_REPAY = 75_000
FURTHER_GRAPH = 1 / 3  # of that cost, once the compiler and its headers are loaded
MOST_RECOMPILATIONS = 2


@dataclass
class Routine:
    """One function at one set of input types and shapes. All of this is saved, so resuming rounds alike."""

    calls: int = 0
    calls_before_cycle: int = 0
    learns: bool = False
    is_large: bool = False
    compile: bool = False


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
        self.routines: dict[tuple[Any, ...], Routine] = {}
        self.compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.minimized = False
        self.largest_weight = max(weight.shape[-2:].numel() for weight in module.parameters())
        self.convolves = any(isinstance(layer, nn.Conv2d) for layer in module.modules())
        self._assumptions: Any = None
        self._recompilations = 0
        self._said: set[str] = set()
        self._threads_before = torch.get_num_threads()
        self.choose_threads()
        if mode is not False and not (shutil.which(compiler := os.environ.get("CXX", "g++"))):
            if mode is True:
                raise SetupError(f"Compiling needs a C++ compiler, and {compiler} was not found.")
            self._stay_eager("no C++ compiler was found")

    def run(self, name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        inputs: list[Tensor]
        inputs, structure = optree.tree_flatten(arguments)  # type: ignore[arg-type]
        key = (name, *[(str(tensor.dtype), *tensor.shape) for tensor in inputs])
        routine = self.routines.get(key) or self._new_routine(key)
        routine.calls += 1
        # Woken for a small action, further threads would spin on the cores that the envs need next.
        self._use_threads(routine.is_large)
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
        """Marks for compilation the routines that the rest of the budget will call often enough."""
        cycles_left = (self.clock.total_steps - self.clock.env_steps) / max(cycle_steps, 1)
        cost = FURTHER_GRAPH if any(routine.compile for routine in self.routines.values()) else 1
        for routine in self.routines.values():
            calls_left = (routine.calls - routine.calls_before_cycle) * cycles_left
            routine.calls_before_cycle = routine.calls
            to_repay = UPDATES_TO_REPAY if routine.learns else OTHER_CALLS_TO_REPAY
            routine.compile |= calls_left >= cost * to_repay
        self.choose_threads()
        learning = [routine for routine in self.routines.values() if routine.learns]
        if self.mode == "auto" and learning and not any(routine.compile for routine in learning):
            self._say("Updates run eagerly: too few are left to repay compiling them.")

    def close(self) -> None:
        torch.set_num_threads(self._threads_before)

    def state_dict(self) -> dict[tuple[Any, ...], dict[str, Any]]:
        return {key: dict(vars(routine)) for key, routine in self.routines.items()}

    def load_state_dict(self, state: dict[tuple[Any, ...], dict[str, Any]]) -> None:
        self.routines = {key: Routine(**routine) for key, routine in state.items()}
        for key, routine in self.routines.items():
            routine.compile |= self._is_forced(key)
        self.choose_threads()

    def choose_threads(self) -> None:
        """One, until an update is large: threads that meet after each tiny step stall on a busy machine."""
        self._use_threads(any(each.is_large and each.learns for each in self.routines.values()))

    def _use_threads(self, is_large: bool) -> None:
        if (wanted := self.threads if is_large else 1) != torch.get_num_threads():
            torch.set_num_threads(wanted)

    def _new_routine(self, key: tuple[Any, ...]) -> Routine:
        rows = key[1][1] if len(key) > 1 and len(key[1]) > 1 else 0  # of the first input
        routine = self.routines[key] = Routine(
            is_large=rows > 1 and (self.convolves or rows * self.largest_weight > LARGE_PRODUCT)
        )
        routine.compile = self._is_forced(key)
        return routine

    def _is_forced(self, key: tuple[Any, ...]) -> bool:
        """`true` compiles each function at its first shapes, but not for, say, a short last rollout."""
        return self.mode is True and key == next(known for known in self.routines if known[0] == key[0])

    def _compile(self, key: tuple[Any, ...], function: Callable[..., Any], inputs: list[Tensor]) -> None:
        started = time.perf_counter()
        from lit_rl.engine.tracing import compile_whole

        try:
            threads = self.threads if self.routines[key].is_large else 1
            compiled = compile_whole(self.precision()(function), inputs, threads)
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
