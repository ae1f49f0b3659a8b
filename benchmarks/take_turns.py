"""Makes `lit-rl fit` a contender in `turns.race`."""

from lightning.pytorch import Callback
from turns import end_turn


class TakeTurns(Callback):
    def __init__(self, turn_steps: int) -> None:
        self.turn_steps = turn_steps

    def on_fit_start(self, trainer, algorithm) -> None:
        algorithm.clock.alarms.add(self.turn_steps)

    def on_train_batch_end(self, trainer, algorithm, *_) -> None:
        if trainer.is_global_zero and algorithm.clock.env_steps % self.turn_steps == 0:
            end_turn(algorithm.clock.compile_seconds)
