"""Streams frames to ffmpeg."""

from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.errors import RunError

# A palette for each frame: one for the whole GIF would make ffmpeg hold every frame.
PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
EVEN_SIDES = "pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 halves the colours' resolution
ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"output_params": ["-vf", EVEN_SIDES, "-preset", "veryfast", "-movflags", "+faststart"]},
    ".gif": {"output_params": ["-vf", PALETTES], "codec": "gif", "pix_fmt_out": "pal8", "quality": None},
}


class VideoFile:
    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self.frames = 0
        self.encoder: Any = None

    def add(self, frame: Any) -> None:
        import imageio_ffmpeg

        frame = _as_rgb(frame)
        if self.encoder is None:
            self.shape = frame.shape
            settings = {"fps": self.rate, "macro_block_size": 1, **ENCODINGS[self.path.suffix]}
            self.encoder = imageio_ffmpeg.write_frames(self.path, self.shape[1::-1], **settings)
            self.encoder.send(None)
        if frame.shape != self.shape:
            raise RunError(f"its pictures changed size, from {self.shape} to {frame.shape}.")
        self.encoder.send(frame)
        self.frames += 1

    def finish(self) -> None:
        import imageio_ffmpeg

        self.encoder.close()  # this does not say whether ffmpeg succeeded
        if (written := imageio_ffmpeg.count_frames_and_secs(self.path)[0]) < self.frames:
            raise RunError(f"ffmpeg wrote only {written} of {self.frames} frames.")


def _as_rgb(frame: Any) -> np.ndarray:
    picture = np.atleast_3d(frame)
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (1, 3, 4):
        given = f"{frame.dtype} {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
        raise RunError(
            f"its render() gave {given}. With render_mode='rgb_array' it must give uint8 [height, width, 3]."
        )
    return np.ascontiguousarray(picture.repeat(3, axis=2) if picture.shape[2] == 1 else picture[..., :3])
