"""Gathers the Python state that an observed call could reach from its module, globals and closures."""

import builtins
import gc
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from types import BuiltinMethodType, CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_internals
from torch.optim import Optimizer
from torch.optim import optimizer as optimizer_internals

from lit_rl.engine.compilation.observer import (
    ANY_NAME,
    MOST_ITEMS,
    SEQUENCES,
    Observer,
    namespaces_of,
    origin_of,
)
from lit_rl.engine.compilation.purity import is_constant, is_pure

ABSENT = object()
LARGEST_ARRAY = 2**16  # bytes
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
MEMBERS = ("_modules", "_parameters", "_buffers")
OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
GLOBAL_HOOKS = [
    *(getattr(module_internals, f"_global{name}") for name in MODULE_HOOKS),
    optimizer_internals._global_optimizer_pre_hooks,
    optimizer_internals._global_optimizer_post_hooks,
]


class Read(NamedTuple):
    """One value. `slot` is the dict and key under which it lies, if it lies in one."""

    path: str
    read: Callable[[], Any]
    value: Any
    slot: tuple[dict[Any, Any], Any] | None = None


class PythonState:
    """Each thing goes by the first path on which it is found, such as `DQN.policy.network.scale`.

    Attributes:
        seldom: The reads of what nothing changes in mid-cycle, such as the libraries' own functions.
        empty, hooks: The containers that were empty, and the paths of those that hold hooks.
        obstacle: The path of something whose state cannot be seen, such as a random generator or a clock.
        is_users: Code from outside the libraries took part.
    """

    def __init__(self, observer: Observer, root: nn.Module, others: tuple[object, ...]) -> None:
        self.observer, self.roots = observer, (root, *others)
        self.is_users = any(observer.code.values())
        self.obstacle: str | None = None
        self.reads: list[Read] = []
        self.seldom: list[Read] = []
        self.tensors: dict[str, Tensor] = {}
        self.empty: dict[str, Any] = {}
        self.hooks: set[str] = set()
        self._seen: dict[Any, Any] = {}
        self._collect()
        self._seen.clear()

    def _collect(self) -> None:
        for root in self.roots:
            self._visit(root, type(root).__name__)
        for number, hooks in enumerate(GLOBAL_HOOKS):
            self._visit(hooks, path := f"torch's global hooks[{number}]")
            self.hooks.add(path)
        for namespace, is_users, names in self.observer.globals.values():
            for name in sorted(names):
                value = namespace.get(name, vars(builtins).get(name))
                is_code = isinstance(value, type | ModuleType) or callable(value)
                path = f"{namespace.get('__name__')}.{name}" if name in namespace else name
                self._slot(namespace, name, path, seldom=not is_users or (is_code and name not in namespace))
                self._visit(value, path)
        for name in sorted(self.observer.imports):
            self._visit(sys.modules.get(name), name)
        users_code = [
            code
            for code in self.observer.code
            if self.observer.code[code] and origin_of(code.co_filename) == "user"
        ]
        for function in gc.get_referrers(*users_code) if users_code else []:
            if isinstance(function, FunctionType):
                self._visit(function, function.__qualname__)

    def _visit_closure(self, function: FunctionType) -> None:
        name = function.__qualname__
        cells: Iterable[tuple[str, CellType]] = zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        for variable, cell in cells:
            if variable != "__class__" and cell != CellType():
                self._read(partial(getattr, cell, "cell_contents"), f"{variable} in {name}")
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._visit(defaults, f"the defaults of {name}")

    def _read(self, read: Callable[[], Any], path: str) -> None:
        self.reads.append(Read(path, read, value := read()))
        self._visit(value, path)

    def _slot(self, namespace: Any, key: Any, path: str, seldom: bool = False) -> None:
        if (identity := (id(namespace), id(key) if isinstance(key, Tensor) else key)) in self._seen:
            return
        self._seen[identity] = namespace
        is_dict = isinstance(namespace, dict)
        read = partial(dict.get, namespace, key, ABSENT) if is_dict else partial(namespace.get, key, ABSENT)
        found = Read(path, read, read(), (namespace, key) if is_dict else None)
        (self.seldom if seldom else self.reads).append(found)
        self._visit(found.value, path)

    def _visit(self, value: Any, path: str) -> None:
        if value is ABSENT or is_constant(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self._visit_tensor(value, path)
        elif isinstance(value, np.ndarray) and value.nbytes <= LARGEST_ARRAY and not value.dtype.hasobject:
            self._read(partial(_is_same_array, value, value.tobytes()), path)
        elif isinstance(value, MethodType):
            self._visit(value.__self__, path)
            self._visit(value.__func__, path)
        elif isinstance(value, BuiltinMethodType) and not isinstance(
            value.__self__, ModuleType | type | None
        ):
            self._visit(value.__self__, path)
        elif isinstance(value, FunctionType) and self.observer.code.get(value.__code__):
            self._visit_closure(value)
            self._visit_attributes(value, path)
        elif isinstance(value, partial):
            self._visit((value.func, value.args, value.keywords), path)
        elif isinstance(value, weakref.ref):
            self._visit(value(), path)
        elif isinstance(value, (dict, *SEQUENCES)):
            self._visit_items(value, path)
            self._visit_attributes(value, path)
        elif not is_pure(value):
            self.obstacle = self.obstacle or path
        else:
            self._visit_attributes(value, path)

    def _visit_tensor(self, tensor: Tensor, path: str) -> None:
        self.tensors[path] = tensor
        if tensor.requires_grad and tensor.is_leaf:
            self._visit(tensor._backward_hooks, f"the hooks of {path}")
            self.is_users |= bool(tensor._backward_hooks)
            if self.is_users:  # ours leaves no gradient behind
                self.seldom.append(Read(f"{path}.grad", partial(getattr, tensor, "grad"), tensor.grad))

    def _visit_items(self, container: Any, path: str) -> None:
        if len(container) > MOST_ITEMS:
            self.obstacle = self.obstacle or path
        elif isinstance(container, tuple | frozenset):
            for position, item in enumerate(container):
                self._visit(item, f"{path}[{position}]")
        elif not container:
            self.empty[path] = container
        elif isinstance(container, set):
            self._read(partial(container.__eq__, frozenset(container)), path)
            self._visit(frozenset(container), path)
        elif _is_roster(container):
            members = container.values() if isinstance(container, dict) else container
            self.reads.append(Read(path, partial(_has_members, members, tuple(members)), True))
            for position, member in enumerate(members):
                self._visit(member, f"{path}[{position}]")
        else:
            size = len(container)  # as a flag, since only small integers keep their identity
            self._read(
                container.__len__ if size < 256 else lambda: len(container) == size, f"the length of {path}"
            )
            for position, key in enumerate(container):
                if path.rpartition(".")[2] in MEMBERS:
                    self._slot(container, key, f"{path.rpartition('.')[0]}.{key}")
                elif isinstance(container, dict):
                    self._slot(
                        container, key, f"{path}[{key!r}]" if is_constant(key) else f"{path}[{position}]"
                    )
                else:
                    self._read(partial(container.__getitem__, position), f"{path}[{position}]")

    def _visit_attributes(self, owner: Any, path: str) -> None:
        if id(owner) not in self.observer.mentions or type(owner).__module__.startswith("lit_rl.engine"):
            return
        mentions, namespaces = self.observer.mentions[id(owner)], namespaces_of(owner)
        names = set(mentions.names)
        if id(owner) in self.observer.called:
            names |= {"forward", *owner._parameters, *owner._buffers}
            self._visit_hooks(owner, MODULE_HOOKS, path)
        elif isinstance(owner, Optimizer):
            names |= {"step", "param_groups", "state"}
            self._visit_hooks(owner, OPTIMIZER_HOOKS, path)
        elif isinstance(owner, torch.distributions.Distribution):
            names.add(ANY_NAME)
        if ANY_NAME in names and not isinstance(owner, type | ModuleType):
            names |= {name for each in namespaces for name, value in each.items() if _is_data(value)}
        is_library = _is_library(owner) or _is_frozen(owner)
        for name in sorted(names - {"__dict__"}):
            if found := next((each for each in namespaces if name in each), None):
                self._slot(found, name, f"{path}.{name}", seldom=is_library or name in MEMBERS)
            elif not isinstance(owner, type | ModuleType):
                self._visit_class_attribute(owner, name, f"{path}.{name}", name in mentions.probed)

    def _visit_class_attribute(self, owner: Any, name: str, path: str, is_probed: bool) -> None:
        base = next((base for base in type(owner).__mro__[:-1] if name in vars(base)), None)
        value = ABSENT if base is None else vars(base)[name]
        if isinstance(value, MemberDescriptorType):
            self._read(partial(getattr, owner, name, ABSENT), path)
            return
        is_unused = isinstance(value, FunctionType) and value.__code__ not in self.observer.code
        if is_unused or (base is None and not is_probed):
            return
        seldom = _is_library(base or type(owner))
        for namespace in namespaces_of(owner)[:1]:  # where an attribute of its own would hide the class's
            self._slot(namespace, name, path, seldom=seldom and name != "forward")
        if base is not None:
            self._seen.setdefault((base, "namespace"), vars(base))
            self._slot(self._seen[base, "namespace"], name, f"{base.__name__}.{name}", seldom)

    def _visit_hooks(self, owner: Any, kinds: tuple[str, ...], path: str) -> None:
        for kind in kinds:
            self._visit(hooks := getattr(owner, kind), f"{path}.{kind}")
            self.hooks.add(f"{path}.{kind}")
            self.is_users |= bool(hooks)


def _is_roster(container: Any) -> bool:
    """Whether it is a list of weights, or a state for each, as in an optimizer. One check serves for all."""
    states = container.values() if isinstance(container, dict) else ()
    return all(isinstance(each, nn.Parameter) for each in container) and all(
        type(each) is dict for each in states
    )


def _has_members(members: Any, before: tuple[Any, ...]) -> bool:
    return len(members) == len(before) and all(map(is_, members, before, strict=True))


def _is_same_array(array: np.ndarray, contents: bytes) -> bool:
    return array.tobytes() == contents


def _is_data(value: Any) -> bool:
    return is_constant(value) or isinstance(value, (Tensor, nn.Module, np.ndarray, dict, *SEQUENCES))


def _is_frozen(owner: Any) -> bool:
    parameters = getattr(type(owner), "__dataclass_params__", None)
    return parameters is not None and parameters.frozen


def _is_library(owner: Any) -> bool:
    """Whether it is a class or a Python module that users do not write."""
    name = (
        owner.__name__
        if isinstance(owner, ModuleType)
        else owner.__module__
        if isinstance(owner, type)
        else ""
    )
    return name.partition(".")[0] in {"lit_rl", "torch", "numpy", "optree", *sys.stdlib_module_names}
