"""Turns Gymnasium spaces into an `EnvSpec`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_rl.core import ArraySpec, BoxActions, DiscreteActions, EnvSpec, ObsSpec
from lit_rl.core.spec import ACTION_MASK
from lit_rl.errors import SetupError


def env_spec(obs: spaces.Space, action: spaces.Space, float_type: str, frames: int = 1) -> EnvSpec:
    """`frames` is the number of frames that the env stacks along the first axis of its arrays."""
    return EnvSpec(_obs_spec(obs, float_type, frames), _action_spec(action))


def _obs_spec(space: spaces.Space, float_type: str, frames: int) -> ObsSpec:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {
            # As bytes, which no normaliser touches.
            str(key): ArraySpec(_shape(part), "uint8")
            if key == ACTION_MASK and part.shape
            else _obs_spec(part, float_type, frames)
            for key, part in parts
        }
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ArraySpec(_shape(space), "int64", *_choices(space))
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise SetupError(
            f"Observations of type {type(space).__name__} are not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, alone or inside Dict or Tuple."
        )
    shape = _shape(space)
    frames = frames if shape and shape[0] % frames == 0 else 1
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return ArraySpec(shape, "uint8", scale=1 / max(int(space.high.max()), 1), frames=frames)
    return ArraySpec(shape, float_type, frames=frames)


def _action_spec(space: spaces.Space) -> BoxActions | DiscreteActions:
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return BoxActions(_shape(space), _flat(space.low), _flat(space.high), str(space.dtype))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return DiscreteActions(_shape(space), *_choices(space), str(space.dtype))
    raise SetupError(
        f"The action space {space} is not supported. Use a float Box, Discrete, MultiDiscrete or MultiBinary."
    )


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """How many values each element can take, and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        return _flat(np.full(space.shape, 2)), _flat(np.full(space.shape, 0))
    return _flat(space.n if isinstance(space, spaces.Discrete) else space.nvec), _flat(space.start)


def _shape(space: Any) -> tuple[int, ...]:
    return _flat(np.array(space.shape, dtype=int))


def _flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())
