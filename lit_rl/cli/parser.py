"""LightningCLI's parser, made to take `1e6` for any count and to report a mistake in one sentence."""

import operator
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from jsonargparse.typing import Path as ConfigPath
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

from lit_rl.cli.mistakes import with_suggestion
from lit_rl.core import Count
from lit_rl.engine.overrides import override
from lit_rl.errors import SetupError

MOST_CLASSES_LISTED = 12


class Whole:
    """Stands for `int` in a setting's type, and also takes `1e6` and `256.0`."""


def _to_int(value: Any) -> int:
    try:
        if not isinstance(value, bool) and float(value).is_integer():
            return int(value) if str(value).isdigit() else int(float(value))
    except TypeError, ValueError:
        pass
    raise ValueError(f"Expected a {int}. Got value: {value}")  # as jsonargparse words it


register_type(Whole, serializer=int, deserializer=_to_int, type_check=lambda value, _: type(value) is int)


def with_whole_numbers(hint: Any) -> Any:
    """The type with `Whole` for each `int`, but for unions in which `1e6` has a meaning already."""
    origin, members = get_origin(hint), get_args(hint)
    if hint is int:
        return Whole
    if origin in (None, Literal, Callable):
        return hint
    changed = tuple(map(with_whole_numbers, members))
    if changed == members:
        return hint
    if origin in (Union, UnionType):
        return hint if float in members or str in members else reduce(operator.or_, changed)
    return origin[changed]


def _read_utf8(path: ConfigPath) -> str:
    return Path(path.absolute).read_text("utf-8-sig")


def _with_few_classes(extra_help: Callable[[], str]) -> str:
    """Every `nn.Module` that torch has is a known subclass, and hardly any is of use."""
    before, known, listed = extra_help().partition(", known subclasses: ")
    paths = listed.split(", ")
    if len(paths) > MOST_CLASSES_LISTED:
        # An algorithm is an `nn.Module` too, but no choice where a network is wanted.
        is_network = any(path.startswith("torch.nn.") for path in paths)
        useful = () if is_network else ("lit_rl.algorithms", "lit_rl.callbacks")
        paths = [path for path in paths if path.startswith(useful)]
    return before + (known + ", ".join(paths) if known and 0 < len(paths) <= MOST_CLASSES_LISTED else "")


class PlainParser(LightningArgumentParser):
    """jsonargparse also makes one of these for the settings of each class."""

    def add_argument(self, *names: Any, **options: Any) -> Any:
        if "type" in options:
            options["type"] = with_whole_numbers(options["type"])
        elif hasattr(options.get("action"), "_typehint"):  # how lists and unions arrive
            options["action"]._typehint = with_whole_numbers(options["action"]._typehint)
        action = super().add_argument(*names, **options)
        if hasattr(action, "extra_help"):
            action.extra_help = partial(_with_few_classes, action.extra_help)
        return action

    def parse_args(self, args: Any = None, *arguments: Any, **options: Any) -> Any:
        """jsonargparse reads files in the locale's encoding, but a config means the same everywhere."""
        if args and not self.exit_on_error:  # it hands a nested class its `null` as the word "None"
            args = [re.sub(r"^(--[^=]+)=None$", r"\1=null", flag) for flag in args]
        with ExitStack() as undo:
            override(ConfigPath, "read_text", _read_utf8, undo)
            return super().parse_args(args, *arguments, **options)

    def validate(self, namespace: Any, *args: Any, **options: Any) -> None:
        """jsonargparse lets null pass for any type, and a key with nothing after its colon is null."""
        super().validate(namespace, *args, **options)
        for action in self._actions:
            hint = getattr(action, "_typehint", None)
            kind = int if hint is Whole else hint
            is_null = action.dest in namespace and namespace[action.dest] is None
            if is_null and action.default is not None and kind in (int, float, bool, str, Count):
                expected = float if kind == Count else kind
                raise TypeError(f'Parser key "{action.dest}": Expected a {expected}. Got value: null')

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        known = [action.dest for action in self._actions if not action.dest.endswith("help")]
        message = with_suggestion(message, known, is_nested=not self.exit_on_error)
        if not self.exit_on_error:  # a nested parser, trying one of several types
            super().error(message, ex)
        raise SystemExit(SetupError(message))  # jsonargparse would catch and rewrap a ValueError
