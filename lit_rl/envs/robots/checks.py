"""Checks on the simulator's settings. Each returns the value, or raises an error that names the setting."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from lit_rl.core.settings import between, whole
from lit_rl.envs.robots.bodies import ACTION_CHANNELS
from lit_rl.errors import SetupError, suggestion

MOST_ROBOTS = 8  # as many as always fit on one side of the divider
LARGEST_MAP = 96


def choice(name: str, value: Any, choices: tuple[str | None, ...]) -> Any:
    if value not in choices:
        hint = suggestion(str(value), filter(None, choices))
        raise SetupError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.{hint}")
    return value


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise SetupError(f"{name} must be true or false, not {value!r}.")
    return value


def count(name: str, value: Any) -> int:
    return whole(name, _number(name, value))


def map_size(value: Any) -> int:
    return int(between("map_size", count("map_size", value), 1, LARGEST_MAP))


def resolution(value: Any, room: str) -> float:
    # Any coarser, and no free cell need be left in the gap beside a wall.
    lowest = 8 if room.endswith("empty") else 26
    return between(f"pixels_per_metre in {room}", _number("pixels_per_metre", value), lowest, 192)


def team(value: Any) -> dict[str, int]:
    if not isinstance(value, Mapping) or not value:
        raise SetupError(f"team must map robot types to counts, such as {{'lifting': 2}}, not {value!r}.")
    for kind in value:
        choice("Each robot type in team", kind, tuple(ACTION_CHANNELS))
    counts = {kind: count(f"team[{kind!r}]", number) for kind, number in value.items()}
    if "rescue" in counts and len(counts) > 1:
        raise SetupError("team cannot mix rescue robots with other types, as they have no receptacle.")
    if sum(counts.values()) > MOST_ROBOTS:
        raise SetupError(f"team must have at most {MOST_ROBOTS} robots, not {sum(counts.values())}.")
    return counts


def _number(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise SetupError(f"{name} must be a number, not {value!r}.")
    return value
