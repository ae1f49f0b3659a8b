"""Shortens the imports with which a command starts. Only for a process that is the command's own."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# Lightning imports torchmetrics, and that imports these: most of SciPy and Matplotlib, for audio and plots.
SELDOM_USED = ("scipy.signal", "torchmetrics.utilities.plot")


class Deferred(ModuleType):
    """Stands in for a module. What is taken from it imports the real one when it is called."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(_: type, *args: Any, **kwargs: Any) -> Any:
            self.withdraw()
            return getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)

        return type(name, (), {"__new__": call})  # a class, since some names are used in annotations

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def quick_imports() -> Iterator[None]:
    if "torch" in sys.modules:  # too late, and the process is a caller's
        yield
        return
    _lighten_envpool()
    stand_ins = {name: Deferred(name) for name in SELDOM_USED if name not in sys.modules}
    sys.modules.update(stand_ins)
    gc.disable()
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()
        gc.freeze()  # modules live to the end, so no collection need walk them, nor the one at exit
        gc.enable()


def _lighten_envpool() -> None:
    """For any env, it imports JAX for its XLA interface, and Matplotlib to draw Jumanji's games."""
    sys.modules.setdefault("envpool.python.lax", None)  # type: ignore[arg-type]
    drawing = Deferred("envpool.jumanji.jumanji_official_render")
    vars(drawing)["configure_matplotlib"] = lambda: None  # the real module calls this as it is imported
    sys.modules.setdefault(drawing.__name__, drawing)
