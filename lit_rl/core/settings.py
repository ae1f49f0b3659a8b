"""Range checks for settings. Each returns the value, or raises an error that names the setting."""

import math
from typing import TypeVar

from lit_rl.errors import SetupError

T = TypeVar("T")
Count = int | float  # a float is accepted so that `1e6` can be typed


def whole(name: str, value: Count, minimum: int = 1) -> int:
    if not (math.isfinite(value) and value == int(value) and value >= minimum):
        raise SetupError(f"{name} must be a whole number of at least {minimum}, not {value}.")
    return int(value)


def positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise SetupError(f"{name} must be above 0 and finite, not {value}.")
    return value


def at_least(name: str, value: float, minimum: float) -> float:
    if not minimum <= value < math.inf:
        raise SetupError(f"{name} must be at least {minimum} and finite, not {value}.")
    return value


def between(name: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise SetupError(f"{name} must be between {low} and {high}, not {value}.")
    return value


def below_one(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise SetupError(f"{name} must be at least 0 and below 1, not {value}.")
    return value


def one_of(name: str, value: T, choices: tuple[T, ...]) -> T:
    if value not in choices:
        raise SetupError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
