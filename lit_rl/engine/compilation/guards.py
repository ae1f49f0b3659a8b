"""Checks that the Python state which a graph takes as fixed is unchanged, quickly enough for every call."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from types import MethodWrapperType
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from lit_rl.engine.compilation.observer import Observer
from lit_rl.engine.compilation.purity import is_constant
from lit_rl.engine.compilation.python_state import ABSENT, PythonState, Read

Condition = tuple[Any, ...]  # an expression, and the objects that fill its fields

AUTOGRAD_STATE = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class Guards:
    """A routine that `learns` also depends on which weights have gradients, and on their hooks."""

    def __init__(self, observer: Observer, root: nn.Module, learns: bool, others: tuple[object, ...]) -> None:
        self.state, self.learns = PythonState(observer, root, others), learns
        self.settle()

    def hold(self, thoroughly: bool = False) -> bool:
        """The quick check. If it fails, `changes` tells whether anything has really changed."""
        try:
            return self._check() and not (thoroughly and self._seldom_changes())
        except LookupError, ValueError:  # something is gone
            return False

    def changes(self) -> list[str]:
        return [each.path for each in self.state.reads if not _holds(each)] + self._seldom_changes()

    def release(self, paths: Iterable[str]) -> None:
        """Stops watching values that have become inputs of the graph."""
        state, released = self.state, set(paths)
        state.reads = [each for each in state.reads if each.path not in released]
        state.tensors = {path: tensor for path, tensor in state.tensors.items() if path not in released}
        self.settle()

    def keep_tensors(self, addresses: set[int]) -> None:
        """Stops watching the memory of the others, which the graph does not use."""
        state = self.state
        state.tensors = {
            path: tensor
            for path, tensor in state.tensors.items()
            if tensor.untyped_storage().data_ptr() in addresses
        }
        self.settle()

    def settle(self) -> None:
        """Builds the quick check, for the tensors and hooks as they are now."""
        state = self.state
        weights = {
            path: each
            for path, each in state.tensors.items()
            if self.learns and isinstance(each, nn.Parameter)
        }
        self._addresses = {path: tensor.data_ptr() for path, tensor in state.tensors.items()}
        self._autograd = {path: AUTOGRAD_STATE(weight) for path, weight in weights.items()}
        self._settings = _torch_settings()
        # One counter tells of a new hook anywhere, sooner than a look at each place where one could be.
        conditions: list[Condition] = [("{}.next_id == {}", RemovableHandle, RemovableHandle.next_id)]
        conditions += [("not {}", each) for path, each in state.empty.items() if path not in state.hooks]
        conditions += map(_condition, state.reads)
        conditions += [("{}.requires_grad is {}", each, each.requires_grad) for each in weights.values()]
        conditions += [
            ("{}() == {}", state.tensors[path].data_ptr, address)
            for path, address in self._addresses.items()
            if ".state[" not in path  # an optimizer's tensors get replaced, but not their memory
        ]
        self._check = _all_of(conditions)

    def undo(self) -> None:
        """Takes back what a trace has assigned, since its tensors hold no values."""
        for each in self.state.reads:
            if each.slot is not None and each.value is not ABSENT:
                each.slot[0][each.slot[1]] = each.value

    def _seldom_changes(self) -> list[str]:
        state = self.state
        changed = [each.path for each in state.seldom if not _holds(each)]
        changed += [path for path, container in state.empty.items() if container]
        changed += [
            path for path, address in self._addresses.items() if state.tensors[path].data_ptr() != address
        ]
        changed += [
            f"the gradient or hooks of {path}"
            for path, before in self._autograd.items()
            if AUTOGRAD_STATE(state.tensors[path]) != before
        ]
        return changed + ["torch's global settings"] * (_torch_settings() != self._settings)


def _holds(read: Read) -> bool:
    try:
        return _is_same(read.read(), read.value)
    except LookupError, ValueError:
        return False


def _condition(read: Read) -> Condition:
    if read.slot is not None and read.value is ABSENT:
        return "{1} not in {0}", *read.slot
    if type(read.read) is MethodWrapperType and read.read.__name__ == "__len__":
        return "len({}) is {}", read.read.__self__, read.value
    is_plain = read.slot is not None and type(read.slot[0]) is dict  # a subclass's `[]` may do anything
    now, parts = ("{2}[{3}]", read.slot or ()) if is_plain else ("{2}()", (read.read,))
    may_be_equal = is_constant(read.value) and not isinstance(read.value, bool | None)
    return f"{now} is {{0}}" + f" or {{1}}({now}, {{0}})" * may_be_equal, read.value, _is_same, *parts


def _all_of(conditions: list[Condition]) -> Callable[[], bool]:
    """As one expression, which is far quicker than a loop. Its text holds nothing but numbered names."""
    objects: dict[int, Any] = {}
    terms = []
    for template, *parts in conditions:
        objects.update((id(part), part) for part in parts)
        terms.append(f"({template.format(*(f'_{id(part)}' for part in parts))})")
    return eval(f"lambda: {' and '.join(terms)}", {f"_{number}": part for number, part in objects.items()})


def _is_same(now: Any, before: Any) -> bool:
    return now is before or (type(now) is type(before) and is_constant(now) and now == before)


def _torch_settings() -> tuple[Any, ...]:
    return torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
