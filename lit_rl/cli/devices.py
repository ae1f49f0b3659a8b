"""What `accelerator: auto` means: the GPU, unless the networks are too small to repay the trips to it."""

from contextlib import closing
from typing import Any

import torch

from lit_rl.cli.settings import FitCLI
from lit_rl.core.random_state import separate_random_state
from lit_rl.engine.compilation.routines import suits_a_gpu
from lit_rl.errors import notices


def choose_accelerator(cli: FitCLI, is_launched: bool) -> Any:
    trainer = cli.config.trainer
    if trainer.accelerator != "auto":
        return trainer.accelerator
    # Not Lightning's choice, which includes Apple's GPUs: they lack float64.
    if not (torch.cuda.device_count() or torch.cuda.is_available()):
        return "cpu"
    wants_gpus = is_launched or trainer.devices != "auto" or trainer.precision in ("16-mixed", 16, "16")
    if wants_gpus or _suits_a_gpu(cli):
        return "cuda"
    notices.warning(
        "Training on the CPU, which is faster than a GPU for networks this small. "
        "--trainer.accelerator cuda overrides that."
    )
    return "cpu"


def _suits_a_gpu(cli: FitCLI) -> bool:
    """Opens one env for its spec, and builds the networks once for their sizes."""
    with separate_random_state():
        built = cli.instantiate()
        if not hasattr(built.data, "source"):
            return True
        source, actors = built.data.source_for(built.model), getattr(built.data, "actors", None)
        # What an env starts here, such as OpenGL, would not survive the forks that follow.
        apart = source.can_be_in_workers and bool(built.data.num_workers or (actors and actors.processes))
        with closing(source.make(1, workers=int(apart))) as envs:
            built.model.build_for(envs.spec)
    return suits_a_gpu(built.model, built.data.num_envs)
