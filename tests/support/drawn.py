"""An env whose pictures tell the step, and a reader of videos."""

import os

import imageio_ffmpeg
import numpy as np

from support.envs import Counter


class Drawn(Counter):
    """Its picture has odd sides, and gets 40 brighter with each step. `fault` says how drawing fails."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, fault=None):
        super().__init__(length=5)
        self.render_mode, self.fault = render_mode, fault

    def render(self):
        assert self.render_mode == "rgb_array"
        os.write(1, b"a renderer's greeting\n")
        np.random.random()
        if self.fault == "die" and self.obs[0] == 3:
            os._exit(7)
        if self.fault == "package":
            raise ModuleNotFoundError("No module named 'pygame'")
        return None if self.fault == "nothing" else np.full((15, 21, 3), 40 * self.obs[0], np.uint8)


def read_video(path):
    """The `[frame, height, width, 3]` pictures, and the frames a second."""
    frames = imageio_ffmpeg.read_frames(path, output_params=["-fps_mode", "passthrough"])
    about = next(frames)
    shape = (*about["size"][::-1], 3)
    return np.array([np.frombuffer(frame, np.uint8).reshape(shape) for frame in frames]), about["fps"]
