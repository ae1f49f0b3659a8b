"""Draws MuJoCo's pixels, in a process where OpenGL has not started, and prints what came of it."""

import gc
import json
import os
import sys
from contextlib import closing
from functools import partial
from unittest import mock

import gymnasium
import numpy as np

from lit_rl.analysis.video import record_video
from lit_rl.cli.devices import choose_accelerator
from lit_rl.cli.fit import complete_arguments
from lit_rl.cli.settings import FitCLI
from lit_rl.core import Seeds
from lit_rl.envs import EnvSource
from lit_rl.envs.factories import named_env
from lit_rl.errors import RunError, SetupError
from lit_rl.networks import StochasticActor
from lit_rl.networks.policies import StochasticPolicy
from support.drawn import read_video

PIXELS = EnvSource("support.pixels.Pixels", "gymnasium")


class Pixels(gymnasium.Wrapper):
    def __init__(self, render_mode=None):
        hopper = gymnasium.make("Hopper-v5", render_mode="rgb_array", width=48, height=48)
        super().__init__(gymnasium.wrappers.AddRenderObservation(hopper))


def first_picture(envs):
    return envs.reset([0])[0].astype(int)


def picture_from_a_worker():
    with closing(PIXELS.make(1, workers=1)) as envs:
        return first_picture(envs)


def frames_of(source):
    with closing(source.make(1)) as envs:
        policy = StochasticPolicy(envs.spec, network=partial(StochasticActor, hidden=()))
    record_video(policy, source, "video.mp4", Seeds(0), seconds=0.05)
    return read_video("video.mp4")[0]


def refusal(work):
    try:
        work()
    except (SetupError, RunError) as error:
        return str(error)
    return ""


def main():
    os.environ["MUJOCO_GL"] = "egl"
    for flags in (
        ["--config=ppo/mujoco", "--data.num_workers=1"],
        ["--config=sac/mujoco", "--data.actors.count=1"],
    ):
        with mock.patch("torch.cuda.device_count", lambda: 1):
            choose_accelerator(FitCLI(complete_arguments([*flags, f"--data.env_id={PIXELS.env_id}"])), False)
    reference = picture_from_a_worker()
    found = {"contrast": reference.std(), "imported": "mujoco" in sys.modules}
    with mock.patch("lit_rl.envs.workers.processes.mesa_is_running", lambda: True):
        found["worker that imports"] = refusal(picture_from_a_worker)

    with closing(PIXELS.make(1)) as training:
        pictures = [first_picture(training)]
        with closing(PIXELS.make(2)) as evaluation:
            evaluation.reset([1, 2])
            pictures.append(first_picture(training))
        del evaluation
        gc.collect()
        pictures.append(first_picture(training))
    found["differences"] = [int(np.abs(each - reference).max()) for each in pictures]

    found["worker"] = refusal(picture_from_a_worker)
    found["video"] = frames_of(PIXELS).std()
    env_id, factory = named_env(lambda **_: Pixels())
    found["factory"] = refusal(lambda: frames_of(EnvSource(env_id, factory=factory)))
    env_id, factory = named_env(partial(gymnasium.make, "CartPole-v1"))
    found["other factory"] = frames_of(EnvSource(env_id, factory=factory)).std()
    print(json.dumps(found))
