"""Shortens the imports with which a command starts, and its exit."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Modules live to the end, so no garbage collection need walk them: not now, later or at exit."""
    if "torch" in sys.modules:  # too late, and the process is a caller's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
