"""Errors that the command line shows as one plain message, and the logger for one-line notices."""

import difflib
import logging
from collections.abc import Iterable

notices = logging.getLogger("lit_rl")


class SetupError(ValueError):
    """A setting, env or file that cannot be used. Raised before training starts."""


class RunError(RuntimeError):
    """Training cannot go on. The last checkpoint is left as it was."""


class NotFiniteError(RunError):
    """A NaN or an infinity has turned up."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or nothing."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
