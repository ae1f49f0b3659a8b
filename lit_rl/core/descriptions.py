"""Describes settings, classes and factories as primitives, and builds them again."""

import functools
import inspect
import pkgutil
from typing import Any, Self

import numpy as np
import torch

from lit_rl.errors import SetupError


class RemembersArguments:
    """Keeps the arguments that an object was made with in `arguments`, by name."""

    arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        made.__dict__["arguments"] = dict(zip(names, args, strict=False)) | kwargs
        return made


REVIVABLE = (torch.nn.Module, torch.optim.Optimizer, RemembersArguments)


def unwrap_factory(factory: Any) -> tuple[Any, dict[str, Any]]:
    """The class behind a class or a partial one, and the arguments that are bound to it."""
    if not isinstance(factory, functools.partial):
        return factory, {}
    # jsonargparse binds the class as the last argument of a function of its own.
    from_config = factory.func.__module__.startswith("jsonargparse")
    return (factory.args[-1] if from_config else factory if factory.args else factory.func), factory.keywords


def describe(value: Any, strict: bool = False) -> Any:
    """A lambda or other object is an error if `strict`, or else becomes a note that `revive` refuses."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if isinstance(value, list | tuple):
        return [describe(item, strict) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item, strict) for key, item in value.items()}
    if isinstance(value, RemembersArguments):
        return {"instance_of": describe(functools.partial(type(value), **value.arguments), strict)}
    target, bound = unwrap_factory(value)
    if inspect.isclass(target):
        return {"factory": f"{target.__module__}:{target.__qualname__}", "arguments": describe(bound, strict)}
    name = getattr(target, "__qualname__", type(target).__qualname__)
    if strict:
        raise SetupError(
            f"A checkpoint could not rebuild {name}. "
            "Give the policy's network as a class, or a functools.partial of one with plain arguments."
        )
    return {"not_described": name}


def revive(description: Any) -> Any:
    """The inverse of `describe`. A file can name only the classes in `REVIVABLE`, never a function."""
    if isinstance(description, list):
        return [revive(item) for item in description]
    if not isinstance(description, dict):
        return description
    if description.keys() == {"not_described"}:
        raise SetupError(
            f"A setting of type {description['not_described']} cannot be rebuilt from a checkpoint."
        )
    if description.keys() == {"instance_of"}:
        return revive(description["instance_of"])()
    if description.keys() != {"factory", "arguments"}:
        return {key: revive(item) for key, item in description.items()}
    try:
        target = pkgutil.resolve_name(description["factory"])
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(f"The class {description['factory']} cannot be imported: {error}") from error
    if not (inspect.isclass(target) and issubclass(target, REVIVABLE)):
        raise SetupError(f"{description['factory']} is not a network, an optimizer or a part of one.")
    arguments = revive(description["arguments"])
    return functools.partial(target, **arguments) if arguments else target
