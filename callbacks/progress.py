"""A progress bar in env steps."""

import sys
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from lit_rl.algorithms import Algorithm
from lit_rl.core import Cycle

SHOWN = {"train/episode_return": "return", "eval/episode_return": "eval"}
LAYOUT = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} steps{postfix}, {rate_noinv_fmt}, {remaining} left"


def steps_bar(total: int, initial: int, **options: Any) -> tqdm:
    return tqdm(
        total=total,
        initial=initial,
        unit=" steps",
        unit_scale=True,
        bar_format=LAYOUT,
        dynamic_ncols=True,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 30,  # a job's log file keeps every redraw
        **options,
    )


class Progress(ProgressBar):
    """Shows env steps, the latest returns, the speed and the time left."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.shown: dict[str, str] = {}
        self.cleanup = ExitStack()

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self.bar = steps_bar(algorithm.clock.total_steps, algorithm.clock.env_steps, disable=not self.enabled)
        self.cleanup.enter_context(self.bar)
        self.cleanup.enter_context(logging_redirect_tqdm())

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Algorithm, outputs: object, cycle: Cycle, index: int
    ) -> None:
        self._show(algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self._show(algorithm)
        self.cleanup.close()

    def on_exception(self, trainer: Trainer, algorithm: Algorithm, exception: BaseException) -> None:
        self.cleanup.close()

    def print(self, *values: object, **_: object) -> None:
        tqdm.write(" ".join(map(str, values)))

    def _show(self, algorithm: Algorithm) -> None:
        recorded = algorithm.recorded
        self.shown |= {label: f"{recorded[name]:.1f}" for name, label in SHOWN.items() if name in recorded}
        self.bar.set_postfix_str(
            ", ".join(f"{label} {value}" for label, value in self.shown.items()), refresh=False
        )
        self.bar.update(algorithm.clock.env_steps - self.bar.n)
