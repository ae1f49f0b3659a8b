"""Reinforcement learning on stock PyTorch Lightning."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_rl.analysis.loading import load_policy
    from lit_rl.cli.from_python import fit

__all__ = ["fit", "load_policy"]

_MODULES = {"fit": "lit_rl.cli.from_python", "load_policy": "lit_rl.analysis.loading"}


def __getattr__(name: str) -> Any:
    # Lazy, so that `lit-rl --help` does not wait for torch.
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'lit_rl' has no attribute {name!r}")
