"""Finds the env and wrapper classes that a config names. Never a function: checkpoints name them too."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from pettingzoo.utils import BaseWrapper

from lit_rl.core.import_paths import import_named, split_path
from lit_rl.envs.tensor_env import TensorEnv
from lit_rl.errors import SetupError, suggestion

WrapperSetting = str | dict[str, Any]
ENV_CLASSES = (gymnasium.Env, gymnasium.vector.VectorEnv, TensorEnv)


def find_env_class(env_id: str) -> type | None:
    """The class behind `module.Class` or `module:Class`; None for any other kind of id."""
    if not re.fullmatch(r"[\w.]+[.:]\w+", env_id) or env_id.rpartition(":")[2] in gymnasium.registry:
        return None
    try:
        return find_class(env_id, ENV_CLASSES, "a Gymnasium, vector, tensor or PettingZoo env")
    except SetupError:
        if env_id.rpartition(":")[2] in gymnasium.registry:  # importing the module has registered it
            return None
        raise


def import_registration(env_id: str) -> str:
    """Imports the module of `module:Env-v0` before Gymnasium imports whatever it names. Returns the id."""
    module, colon, name = env_id.rpartition(":")
    if colon and import_named(module) is None:
        raise SetupError(f"Cannot import {env_id}: there is no module {module!r} to import it from.")
    return name


def find_wrapper(setting: WrapperSetting, for_vector_env: bool = False) -> Callable[[Any], Any]:
    """From a class path, or a dict of `class_path` and `init_args`. A bare name is one of Gymnasium's."""
    parts: dict[str, Any] = {"class_path": setting} if isinstance(setting, str) else setting
    if "class_path" not in parts or not parts.keys() <= {"class_path", "init_args"}:
        raise SetupError(f"A wrapper is a class path, or a dict of class_path and init_args, not {setting}.")
    owner, name = split_path(parts["class_path"])
    path = parts["class_path"] if owner else f"gymnasium.wrappers.{'vector.' * for_vector_env}{name}"
    bases = (gymnasium.vector.VectorWrapper,) if for_vector_env else (gymnasium.Wrapper, BaseWrapper)
    wrapper = find_class(path, bases, "a vector env's wrapper" if for_vector_env else "a wrapper")
    arguments = parts.get("init_args") or {}
    try:
        inspect.signature(wrapper).bind(None, **arguments)
    except TypeError as error:
        raise SetupError(f"The wrapper {path} cannot take these init_args: {error}.") from error
    return partial(wrapper, **arguments)


def find_class(path: str, bases: tuple[type, ...], kind: str) -> Any:
    if (found := import_named(path)) is None:
        owner, name = split_path(path)
        if (module := import_named(owner)) is None:
            raise SetupError(f"Cannot import {path}: there is no module {owner!r} to import it from.")
        raise SetupError(f"{owner} has no {name!r}.{suggestion(name, dir(module))}")
    if not (inspect.isclass(found) and issubclass(found, bases)):
        raise SetupError(f"{path} is not the class of {kind}.")
    return found
