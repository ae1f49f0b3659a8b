"""What watches a run. `lit-rl fit` adds all of these; with your own Trainer, add those you want."""

from lit_rl.callbacks.carbon import Carbon
from lit_rl.callbacks.checkpoints import Checkpoints
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.progress import Progress
from lit_rl.callbacks.signals import StopOnSignal
from lit_rl.callbacks.summary import Summary

__all__ = ["Carbon", "Checkpoints", "Evaluation", "Progress", "StopOnSignal", "Summary"]
