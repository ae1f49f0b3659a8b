"""Keeps MuJoCo's pictures right, where envs share a process or are forked from one."""

import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from lit_rl.errors import SetupError

MESAS_THREAD = re.compile(r"llvmpipe-\d+|disk\$\d+")  # a rasteriser, or the shader cache's


def mesa_is_running() -> bool:
    """A forked process then has the driver without its threads, and hangs if it draws."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if MESAS_THREAD.search(name.read_text(errors="replace")):
                return True
    return False


def forbid_drawing() -> None:
    """For a process that was forked while Mesa was running."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise SetupError(
            "MuJoCo cannot draw in a worker or an actor, since this program has already drawn with OpenGL. "
            "Train in a new program, or without num_workers and actors."
        )

    with suppress(Exception):  # it is not installed, or finds no OpenGL, and so cannot draw
        vars(import_module("mujoco"))["MjrContext"] = refuse


def keep_contexts_apart() -> None:
    """Gymnasium draws in whichever context is current, so once one env closes the others see black."""
    if rendering := sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering"):
        _use_own_context(rendering.OffScreenViewer)


@cache
def _use_own_context(viewer_class: Any) -> None:
    render = viewer_class.render

    def render_in_own(viewer: Any, *arguments: Any, **settings: Any) -> Any:
        viewer.make_context_current()
        return render(viewer, *arguments, **settings)

    def close_in_own(viewer: Any) -> None:
        viewer.make_context_current()
        viewer.con.free()  # left to its finaliser, it would delete another context's buffers
        viewer.free()  # without Gymnasium's `glfw.terminate()`, which ends every env's context

    viewer_class.render, viewer_class.close = render_in_own, close_in_own
