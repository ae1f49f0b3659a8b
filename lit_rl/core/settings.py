"""Range checks for settings. Each returns the value, or raises an error that names the setting."""

from lit_rl.errors import SetupError

Count = int | float  # a float is accepted so that `1e6` can be typed

LARGEST_COUNT = 10**15  # floats still count exactly here
LARGEST_NUMBER = 3e38  # float32 ends soon after


def whole(name: str, value: Count, minimum: int = 1, maximum: int = LARGEST_COUNT) -> int:
    if maximum < value < float("inf"):
        raise SetupError(f"{name} must be at most {maximum:,}, not {value}.")
    if not (minimum <= value <= maximum and value == int(value)):
        raise SetupError(f"{name} must be a whole number of at least {minimum}, not {value}.")
    return int(value)


def positive(name: str, value: float, below: float = LARGEST_NUMBER) -> float:
    if not 0 < value < below:
        raise SetupError(f"{name} must be above 0 and finite, not {value}.{_too_large(value)}")
    return value


def at_least(name: str, value: float, minimum: float) -> float:
    if not minimum <= value < LARGEST_NUMBER:
        raise SetupError(f"{name} must be at least {minimum} and finite, not {value}.{_too_large(value)}")
    return value


def _too_large(value: float) -> str:
    return " That is beyond the range of float32." if LARGEST_NUMBER <= value < float("inf") else ""


def between(name: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise SetupError(f"{name} must be between {low} and {high}, not {value}.")
    return value


def below_one(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise SetupError(f"{name} must be at least 0 and below 1, not {value}.")
    return value


def one_of[T](name: str, value: T, choices: tuple[T, ...]) -> T:
    if value not in choices:
        raise SetupError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
