"""Range checks that name the setting. Each returns its value, and each refuses NaN."""

import math
from typing import TypeVar

T = TypeVar("T")


def _require(name: str, value: T, valid: bool, expected: str) -> T:
    if not valid:
        raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return value


def positive(name: str, value: float) -> float:
    return _require(name, value, 0 < value < math.inf, "positive and finite")


def non_negative(name: str, value: float) -> float:
    return _require(name, value, 0 <= value < math.inf, "at least 0 and finite")


def below_one(name: str, value: float) -> float:
    return _require(name, value, 0 <= value < 1, "at least 0 and below 1")


def fraction(name: str, value: float) -> float:
    return _require(name, value, 0 < value <= 1, "above 0 and at most 1")


def count(name: str, value: int) -> int:
    return _require(name, value, isinstance(value, int) and value >= 1, "an integer of at least 1")


def one_of(name: str, value: T, choices: tuple[str, ...]) -> T:
    return _require(name, value, value in choices, " or ".join(map(repr, choices)))
