"""Finds a PettingZoo game by its name, and makes it turn-based.

A name may come from a checkpoint, so it can only lead to a game class, to a module's `env` or
`parallel_env`, or to an entry of PettingZoo's registry. It never selects any other function.
"""

import importlib
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import pettingzoo  # before any game: it silences pygame's greeting
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

from lit_rl.errors import SetupError

_IMPORT_PATH = re.compile(r"[^\W\d]\w*(\.\w+)*(:\w+)?")


def find_game(name: str) -> Callable[..., AECEnv] | None:
    """A factory that takes the game's keyword arguments, or None if `name` is not a PettingZoo game.

    `name` is a module (`pettingzoo.classic.tictactoe_v3`), a class (`my_module.MyGame` or
    `my_module:MyGame`), or an id in PettingZoo's registry (`classic/tictactoe_v3`).
    """
    make = _registered(name) or _game_factory(import_named(name))
    return partial(_make, name, make) if make else None


def turn_based(game: AECEnv | ParallelEnv) -> AECEnv:
    if isinstance(game, AECEnv):
        return game
    # Both are optional in a parallel game, but the conversion fails or warns without them.
    for attribute, default in (("metadata", dict[str, Any]()), ("render_mode", None)):
        if not hasattr(game, attribute):
            setattr(game, attribute, default)
    return parallel_to_aec(game)


def import_named(path: str) -> Any:
    """What `module`, `module.name` or `module:name` refers to, uncalled, or None if nothing."""
    # Importing a package's `__main__` would run it as a program.
    if not _IMPORT_PATH.fullmatch(path) or "__main__" in path.split(":")[0].split(".")[1:]:
        return None
    if ":" not in path and (module := _import(path, path)):
        return module
    module_name, _, attribute = path.replace(":", ".").rpartition(".")
    with _importing(path):
        return getattr(_import(module_name, path), attribute, None) if module_name else None


def _import(module_name: str, wanted: str) -> ModuleType | None:
    with _importing(wanted):
        try:
            return importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if f"{module_name}.".startswith(f"{error.name}."):
                return None
            raise  # the module exists, but something that it imports does not


def _game_factory(found: Any) -> Callable[..., Any] | None:
    if isinstance(found, ModuleType):
        factories = (getattr(found, attribute, None) for attribute in ("env", "parallel_env"))
        return next((make for make in factories if _is_game_class(make) or _is_function(make)), None)
    return found if _is_game_class(found) else None


def _is_game_class(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, AECEnv | ParallelEnv)


def _is_function(found: Any) -> bool:
    return callable(found) and not isinstance(found, type)


def _registered(name: str) -> Callable[..., Any] | None:
    for kind in ("aec", "parallel"):
        registry = getattr(pettingzoo, f"{kind}_registry", {})  # older versions have none
        if entry := registry.get(re.sub(r"_v(\d+)$", r"-v\1", name)):
            if isinstance(entry.entry_point, str):
                with _importing(name):
                    importlib.import_module(entry.entry_point.partition(":")[0])
            return entry.make
    return None


def _make(name: str, make: Callable[..., Any], /, **kwargs: Any) -> AECEnv:
    try:
        with _importing(name):  # some games import their engine only when they are made
            game = make(**kwargs)
    except (TypeError, AssertionError) as error:  # PettingZoo's games check their arguments with `assert`
        raise SetupError(f"Cannot make the game {name!r}: {error}") from error
    if not isinstance(game, AECEnv | ParallelEnv):
        raise SetupError(f"{name!r} made a {type(game).__name__}, which is not a PettingZoo game.")
    return turn_based(game)


@contextmanager
def _importing(name: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        try:
            yield
        except ImportError as error:
            raise SetupError(f"{name!r} needs something that is not installed: {error}") from error
