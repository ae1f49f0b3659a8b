"""A callback that logs a number of its own, and stops a run that has reached a return.

Add it with: --trainer.callbacks+=custom_callback.StopAtReturn --trainer.callbacks.target 200
"""

import math

from lightning.pytorch import Callback


class StopAtReturn(Callback):
    def __init__(self, target: float) -> None:
        self.target, self.best = target, -math.inf

    def on_train_batch_end(self, trainer, algorithm, outputs, cycle, index) -> None:
        # `recorded` is the same on every rank, so all of them stop together.
        if (score := algorithm.recorded.get("eval/episode_return")) is not None:
            self.best = max(self.best, score)
            algorithm.record({"eval/best_return": self.best})
            trainer.should_stop |= score >= self.target

    # With these, `best` survives a resume.
    def state_dict(self) -> dict:
        return {"best": self.best}

    def load_state_dict(self, state: dict) -> None:
        self.best = state["best"]
