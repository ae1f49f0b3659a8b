"""Values that change as training goes on."""


def linear_schedule(start: float, end: float, progress: float) -> float:
    """Moves from `start` to `end` as `progress` goes from 0 to 1, then stays there."""
    return start + (end - start) * min(progress, 1.0)
