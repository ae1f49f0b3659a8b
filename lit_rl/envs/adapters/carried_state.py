"""State in attributes, which playing actions again cannot restore: a wrapper's, or a vector env's."""

import dataclasses
import enum
import random
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from pettingzoo import AECEnv, ParallelEnv

from lit_rl.core.descriptions import PRIMITIVES

ENVS = (gymnasium.Env, AECEnv, ParallelEnv)
NOT_STATE = (
    *ENVS,
    gymnasium.vector.VectorEnv,
    gymnasium.Space,
    gymnasium.envs.registration.EnvSpec,
    type,
    FunctionType,
    MethodType,
    ModuleType,
)
FORGET_AT_RESET = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.FrameStackObservation,
    wrappers.AtariPreprocessing,
)
INERT = (*NOT_STATE[len(ENVS) + 1 :], enum.Enum, torch.device, torch.dtype, np.dtype)
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, deque)}
DEEPEST = 4


class _NotPlainError(Exception):
    pass


def wrappers_of(env: Any) -> Iterator[Any]:
    """From the outermost inwards."""
    while isinstance(inner := vars(env).get("env"), ENVS):
        yield env
        env = inner


def wrappers_with_state(env: Any) -> list[Any]:
    return [
        each
        for each in wrappers_of(env)
        if type(each) not in FORGET_AT_RESET
        and not type(each).__module__.startswith(("pettingzoo.", "lit_rl."))
    ]


def attributes(owner: Any, depth: int = 0) -> dict[str, Any]:
    """A copy, as primitives, of those that can be held so."""
    held = {}
    for name, value in vars(owner).items():
        try:
            held[name] = _plain(value, depth + 1)
        except _NotPlainError:
            continue
    return held


def restore_attributes(owner: Any, saved: dict[str, Any]) -> None:
    for name, plain in saved.items():
        vars(owner)[name] = _revived(plain, vars(owner).get(name))


def whole_state(env: Any) -> list[dict[str, Any]] | None:
    """That of a vector env and each of its wrappers. None unless plain attributes hold all of it."""
    layers, memory = _layers(env), set()

    def is_plain(value: Any, depth: int) -> bool:
        if isinstance(value, torch.Tensor | np.ndarray):  # rebinding would part arrays that share memory
            owner = _owner_of_memory(value)
            is_own = owner not in memory or 0 in value.shape
            memory.add(owner)
            return is_own and _is_held(value, depth)
        if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
            value = getattr(value, "__dict__", value) if not isinstance(value, INERT) else None
        if isinstance(value, (dict, *COLLECTIONS.values())):
            items: list[Any] = list(value.values() if isinstance(value, dict) else value)  # type: ignore[call-overload]
            return all(is_plain(item, depth + 1) for item in items) and (
                _is_held(value, depth) or all(isinstance(item, (*INERT, *PRIMITIVES, list)) for item in items)
            )
        is_known = isinstance(value, INERT) or any(value is layer for layer in layers)
        return is_known or (not hasattr(value, "__dict__") and _is_held(value, depth))

    is_whole = all(is_plain(value, 1) for layer in layers for value in vars(layer).values())
    return list(map(attributes, layers)) if is_whole else None


def restore_whole_state(env: Any, saved: list[dict[str, Any]]) -> None:
    for layer, own in zip(_layers(env), saved, strict=True):
        restore_attributes(layer, own)


def _layers(env: Any) -> list[Any]:
    return [env, *(_layers(env.env) if isinstance(env, gymnasium.vector.VectorWrapper) else [])]


def _owner_of_memory(values: torch.Tensor | np.ndarray) -> int:
    if isinstance(values, torch.Tensor):
        return values.untyped_storage().data_ptr()
    return id(values if values.base is None else values.base)


def _is_held(value: Any, depth: int) -> bool:
    try:
        return bool(_plain(value, depth))
    except _NotPlainError:
        return False


def counters(env: Any) -> dict[str, float]:
    """The numbers that an env and its wrappers hold, by which to tell a restored one from the original."""
    return {
        f"{type(owner).__name__}.{name}": value.item() if isinstance(value, np.generic) else value
        for owner in (*wrappers_with_state(env), env.unwrapped)
        for name, value in vars(owner).items()
        if (type(value) in (int, float, bool) or isinstance(value, np.integer | np.floating))
        and value == value
    }


def _plain(value: Any, depth: int) -> tuple[Any, ...]:
    kind = type(value)
    if kind in PRIMITIVES:
        return "value", value
    if depth > DEEPEST or isinstance(value, (*NOT_STATE, enum.Enum)):
        raise _NotPlainError
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "array" if kind is np.ndarray else "scalar", value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, torch.Tensor) and not value.requires_grad:
        return "tensor", value.clone()
    if kind in COLLECTIONS.values():
        is_flat = set(map(type, value)) <= set(
            PRIMITIVES
        )  # a long history is copied without a loop in Python
        items = list(value) if is_flat else [_plain(item, depth + 1) for item in value]
        return kind.__name__, is_flat, items, getattr(value, "maxlen", None)
    if isinstance(value, dict):
        return "dict", [(_plain(key, depth + 1), _plain(item, depth + 1)) for key, item in value.items()]
    if kind is np.random.Generator:
        return "generator", _plain(value.bit_generator.state, 0)
    if kind is torch.Generator:
        return "torch_generator", value.get_state()
    if kind is np.random.RandomState:
        return "random_state", _plain(value.get_state(), 0)
    if kind is random.Random:
        return "random", _plain(value.getstate(), 0)
    if hasattr(value, "__dict__") and kind.__module__.partition(".")[0] not in ("_io", "logging", "torch"):
        return "object", attributes(value, depth)
    raise _NotPlainError


def _revived(plain: tuple[Any, ...], current: Any = None) -> Any:
    """Objects are never made, only filled in: a checkpoint must not be able to name a class."""
    match plain:
        case "value", value:
            return value
        case "tensor", value:
            return value.to(current.device if isinstance(current, torch.Tensor) else value.device, copy=True)
        case "torch_generator", state if current is not None:
            current.set_state(state.clone())
        case "array" | "scalar" as kind, dtype, shape, contents:
            array = np.frombuffer(contents, dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case "dict", pairs:
            known = current if isinstance(current, dict) else {}
            entries = {(key := _revived(name)): _revived(item, known.get(key)) for name, item in pairs}
            known.clear()
            known.update(entries)
            return known
        case "object", saved if current is not None:
            restore_attributes(current, saved)
        case "generator", state if current is not None:
            current.bit_generator.state = _revived(state)
        case "random_state", state if current is not None:
            current.set_state(_revived(state))
        case "random", state if current is not None:
            current.setstate(_revived(state))
        case kind, is_flat, items, longest:
            olds = [*(current if type(current) in COLLECTIONS.values() else ()), *[None] * len(items)]
            items = items if is_flat else list(map(_revived, items, olds, strict=False))
            return deque(items, longest) if kind == "deque" else COLLECTIONS[kind](items)
    return current
