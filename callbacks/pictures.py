"""What callbacks that draw pictures share."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from lit_rl.algorithms import Algorithm
from lit_rl.core import Count, whole
from lit_rl.core.random_state import separate_random_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Pictures(Callback):
    """Draws on rank 0, into `pictures/` in the run folder, and to TensorBoard and W&B if they are used.

    Args:
        every: The env steps between pictures. By default, a tenth of the budget. There is one at the end too.
    """

    def __init__(self, every: Count | None = None) -> None:
        self.every = None if every is None else whole("The pictures' period", every)

    def figures(self, algorithm: Algorithm) -> Iterator[tuple[str, Figure]]:
        raise NotImplementedError

    def on_fit_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self.period = self.every or max(algorithm.clock.total_steps // 10, 1_000)
        self.drawn_at = algorithm.clock.env_steps

    def on_train_batch_end(self, trainer: Trainer, algorithm: Algorithm, *_: object) -> None:
        clock = algorithm.clock
        if trainer.is_global_zero and (clock.finished or clock.passed(self.period, self.drawn_at)):
            import matplotlib

            self.drawn_at = clock.env_steps
            with (
                clock.paused(),
                torch.no_grad(),
                separate_random_state(),
                matplotlib.rc_context({"text.parse_math": False, "font.size": 8}),
            ):
                for name, figure in self.figures(algorithm):
                    _publish(trainer, name, figure, clock.env_steps)


def _publish(trainer: Trainer, name: str, figure: Figure, env_steps: int) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.image import imsave

    (canvas := FigureCanvasAgg(figure)).draw()
    image = np.asarray(canvas.buffer_rgba())[..., :3]
    stem = re.sub(r"[^\w-]+", "-", name)
    path = Path(trainer.default_root_dir, "pictures", f"{stem}-{env_steps:09}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    imsave(path, image)
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.experiment.add_image(name, image, env_steps, dataformats="HWC")
        elif hasattr(logger, "log_image"):
            logger.log_image(name, [str(path)], step=env_steps)
