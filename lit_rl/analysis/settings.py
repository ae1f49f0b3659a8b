"""A saved config as a flat mapping, with the names that the command line uses."""

from collections.abc import Iterator
from typing import Any


def flatten(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(settings, dict):
        is_default_precision = prefix == "trainer.precision." and settings in (None, 32, "32")
        yield prefix.removesuffix("."), "32-true" if is_default_precision else settings
        return
    for name, value in settings.items():
        yield from flatten(value, prefix if name == "init_args" else f"{prefix}{name}.")
