"""Shortens the imports with which a command starts, and its exit."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Modules live to the end, so no garbage collection need walk them: not now, later or at exit."""
    if "torch" in sys.modules:  # too late, and the process is a caller's
        yield
        return
    atexit.register(_drop_leak_report)  # first, so that it runs last
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _drop_leak_report() -> None:
    """Triton's bindings take frozen objects for leaks, and say so from C once Python has ended."""
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
