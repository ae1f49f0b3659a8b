"""Records a policy. The env is drawn in a process of its own, which a renderer is free to kill."""

import math
import shutil
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from lit_rl.analysis.evaluation import LONGEST_EPISODE, greedy_play
from lit_rl.analysis.outputs import output_path, require
from lit_rl.analysis.video import opengl
from lit_rl.analysis.video.file import ENCODINGS
from lit_rl.analysis.video.rendering import RenderedEnv
from lit_rl.core import Seeds
from lit_rl.core.random_state import seed_random_state
from lit_rl.envs import EnvSource
from lit_rl.envs.workers.processes import Worker
from lit_rl.errors import RunError, SetupError
from lit_rl.files import replacing
from lit_rl.networks import Policy, TeamPolicy
from lit_rl.networks.acting import Acting

LONGEST_CALL = 120  # seconds


class NoOpenGLError(RunError):
    """An env that draws with OpenGL gave no first picture."""


def video_path(given: str | Path) -> Path:
    path = output_path(given, ENCODINGS)
    require("video", "Video", "imageio_ffmpeg")
    return path


def record_video(
    policy: Policy | TeamPolicy,
    source: EnvSource,
    out: str | Path,
    seeds: Seeds,
    float_type: str = "float32",
    seconds: float = math.inf,
    sample: bool = False,
) -> None:
    """Writes an evaluation's first episode against each opponent, cut off after `seconds`, as one video.

    Raises a `RunError` if the env cannot be drawn. The policy and generators are unchanged.
    """
    out = video_path(out)
    try:
        with greedy_play(policy), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            draft = Path(folder, f"video{out.suffix.lower()}")
            _record_with_any_opengl(
                policy, source, seeds, partial(RenderedEnv, draft, float_type, seconds), folder, sample
            )
            with draft.open("rb") as finished, replacing(out) as file:
                shutil.copyfileobj(finished, file)
    except (SetupError, RunError, OSError) as error:
        raise RunError(f"No video of {source.env_id}: {error}") from error


def _record_with_any_opengl(
    policy: Policy | TeamPolicy, source: EnvSource, seeds: Seeds, make: Any, scratch: str, sample: bool
) -> None:
    failures, fresh = [], opengl.needs_new_interpreter(source, seeds)
    for set_up in opengl.set_ups(source, scratch):
        with closing(
            Worker("the process that drew it", partial(make, set_up), LONGEST_CALL, fresh)
        ) as worker:
            try:
                return _record(policy, source, seeds, worker, sample)
            except NoOpenGLError as error:
                failures.append(str(error).rstrip("."))
    raise RunError(f"MuJoCo draws with OpenGL, which did not start ({failures[0]}). {opengl.ADVICE}")


def _record(
    policy: Policy | TeamPolicy, source: EnvSource, seeds: Seeds, worker: Worker, sample: bool
) -> None:
    def call(method: str, *arguments: Any) -> Any:
        worker.send(method, *arguments)
        return worker.receive()

    for each in source.for_play(policy.acting_spec).against_each_opponent():
        needs_opengl = call("prepare", each, seeds)
        try:
            obs = call("begin", seeds)
        except (SetupError, RunError) as error:
            if needs_opengl:
                raise NoOpenGLError(str(error)) from error
            raise
        seed_random_state(seeds.draw("evaluation")[0])  # for a policy that draws random numbers
        acting = Acting(policy, 1, sample)
        for _ in range(LONGEST_EPISODE):
            if (step := call("step", acting.actions(obs))) is None:
                break
            acting.follow(step)
            obs = step.obs
    call("finish")
