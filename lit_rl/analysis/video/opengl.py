"""Which envs draw with OpenGL, and the ways to start it without a screen."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from lit_rl.analysis.evaluation import evaluation_envs
from lit_rl.core import Seeds
from lit_rl.envs import EnvSource
from lit_rl.envs.opengl import mesa_is_running
from lit_rl.errors import SetupError

ADVICE = "Install EGL (on Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri) and leave MUJOCO_GL unset."
MUJOCO_PARTS = ("mujoco_renderer", "model", "physics")  # as Gymnasium and dm_control name them


def has_mujoco(envs: Any) -> bool:
    return "mujoco" in sys.modules and any(
        hasattr(game.env.unwrapped, name) for game in getattr(envs, "games", []) for name in MUJOCO_PARTS
    )


def is_envpool_mujoco(source: EnvSource) -> bool:
    if source.choose_backend(1) != "envpool":
        return False
    from envpool.registration import registry

    return "mujoco" in registry.specs[source.env_id][0]  # the module that it comes from


def needs_new_interpreter(source: EnvSource, seeds: Seeds) -> bool:
    """Otherwise the env is drawn in a fork, which knows what the user's script has defined."""
    if is_envpool_mujoco(source):
        return True
    if not mesa_is_running():
        return False
    with closing(evaluation_envs(source, 1, seeds)) as envs:
        if not has_mujoco(envs):
            return False
    if source.factory is not None:
        raise SetupError(
            "this program has already drawn with OpenGL, so a new one must draw the env, and cannot call "
            "its factory. Give the env an id or a class that `lit-rl evaluate` could find."
        )
    return True


def set_ups(source: EnvSource, scratch: str) -> list[Callable[[], None]]:
    """What to try, in order. A process can try only one."""
    if is_envpool_mujoco(source):
        return [partial(_before_importing_envpool, scratch)]
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL"):
        return [_set_variables]
    return [partial(_set_variables, MUJOCO_GL=name) for name in ("egl", "osmesa")]


def _set_variables(**variables: str) -> None:
    os.environ.update(variables)


def _before_importing_envpool(scratch: str) -> None:
    """envpool's MuJoCo cannot use the EGL that envpool bundles. The system's wins if it is loaded first."""
    with suppress(OSError):
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    os.environ.pop("MUJOCO_GL", None)  # it is for Gymnasium's
    os.chdir(scratch)  # where MuJoCo leaves a log as it ends the process
