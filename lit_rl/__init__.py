"""Reinforcement learning on stock PyTorch Lightning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_rl.analysis.loading import load_policy

__all__ = ["load_policy"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `lit-rl --help` does not wait for torch.
    if name == "load_policy":
        from lit_rl.analysis.loading import load_policy

        return load_policy
    raise AttributeError(f"module 'lit_rl' has no attribute {name!r}")
