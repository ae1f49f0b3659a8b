"""Brings what a batched env gives to the stored shapes and types."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.core import ArraySpec, ObsSpec
from lit_rl.core.observations import part_of
from lit_rl.errors import SetupError


def stored(spec: ObsSpec, raw: Any, count: int, device: torch.device, name: str = "observation") -> Any:
    """Always a copy, since the env may write into its buffers again."""
    if isinstance(spec, ArraySpec):
        values = raw if isinstance(raw, Tensor) else torch.from_numpy(np.array(raw))
        shape = count, *spec.shape
        if [side for side in values.shape if side != 1] != [side for side in shape if side != 1]:
            raise SetupError(f"The env's {name} must have the shape {shape}, not {tuple(values.shape)}.")
        return values.detach().to(device, getattr(torch, spec.dtype), copy=True).reshape(shape)
    try:
        parts = {key: part_of(raw, key) for key in spec}
    except KeyError, IndexError, TypeError, ValueError:
        raise SetupError(f"The env's {name} must have the parts {', '.join(spec)}.") from None
    return {key: stored(spec[key], part, count, device, f"{name}[{key!r}]") for key, part in parts.items()}


def for_each_env(raw: Any, dtype: str, count: int, device: torch.device, name: str) -> Tensor:
    return stored(ArraySpec((), dtype), raw, count, device, name)
