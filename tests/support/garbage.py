"""Garbage that waits for the collector at the moment of a fork."""

import gc
import os
from contextlib import contextmanager
from pathlib import Path


class Mortal:
    def __init__(self, held):
        self.held, self.cycle, self.owner = held, self, os.getpid()

    def __del__(self):
        Path(f"finalised-by-{'parent' if os.getpid() == self.owner else 'child'}").touch()


@contextmanager
def left_as_garbage(make=lambda: None):
    gc.disable()
    try:
        Mortal(make())
        yield
    finally:
        gc.enable()
        gc.collect()


def finalisers():
    return sorted(path.name.removeprefix("finalised-by-") for path in Path().glob("finalised-by-*"))
