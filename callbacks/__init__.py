"""What watches a run. `lit-rl fit` adds those that every run needs; with your own Trainer, you choose."""

from lit_rl.callbacks.carbon import Carbon
from lit_rl.callbacks.checkpoints import Checkpoints
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.latent_pictures import LatentPictures
from lit_rl.callbacks.pictures import Pictures
from lit_rl.callbacks.progress import Progress
from lit_rl.callbacks.q_map_pictures import QMapPictures
from lit_rl.callbacks.signals import StopOnSignal
from lit_rl.callbacks.summary import Summary
from lit_rl.callbacks.video import Video

__all__ = [
    "Carbon",
    "Checkpoints",
    "Evaluation",
    "LatentPictures",
    "Pictures",
    "Progress",
    "QMapPictures",
    "StopOnSignal",
    "Summary",
    "Video",
]
