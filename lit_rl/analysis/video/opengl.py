"""Which envs draw with OpenGL, and the ways to start it without a screen."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from lit_rl.envs import EnvSource

ADVICE = "Install EGL (on Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri) and leave MUJOCO_GL unset."
MUJOCO_PARTS = ("mujoco_renderer", "model", "physics")  # as Gymnasium and dm_control name them


def is_mujoco(env: Any) -> bool:
    return "mujoco" in sys.modules and any(hasattr(env.unwrapped, name) for name in MUJOCO_PARTS)


def is_envpool_mujoco(source: EnvSource) -> bool:
    if source.choose_backend(1) != "envpool":
        return False
    from envpool.registration import registry

    return "mujoco" in registry.specs[source.env_id][0]  # the module that it comes from


def set_ups(source: EnvSource, scratch: str) -> list[Callable[[], None]]:
    """What to try, in order. A process can try only one."""
    if is_envpool_mujoco(source):
        return [partial(_before_importing_envpool, scratch)]
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL"):
        return [lambda: None]
    return [partial(os.environ.update, MUJOCO_GL=name) for name in ("egl", "osmesa")]


def _before_importing_envpool(scratch: str) -> None:
    """envpool's MuJoCo cannot use the EGL that envpool bundles. The system's wins if it is loaded first."""
    with suppress(OSError):
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    os.environ.pop("MUJOCO_GL", None)  # it is for Gymnasium's
    os.chdir(scratch)  # where MuJoCo leaves a log as it ends the process
