"""Turns observations, as envs and callers give them, into batches of the stored types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import optree
from torch import Tensor

from lit_rl.core.spec import ArraySpec, MaskSpec, ObsSpec
from lit_rl.errors import RunError, SetupError


def stack_observations(spec: ObsSpec, raw: list[Any]) -> Any:
    """An observation of each env, copied into one batch."""
    if not isinstance(spec, ArraySpec):
        return {
            key: stack_observations(part, [part_of(obs, key) for obs in raw]) for key, part in spec.items()
        }
    try:
        batch = np.array(raw, dtype=spec.dtype)
    except ValueError:  # the envs disagree
        _require_shape(spec, [np.shape(obs) for obs in raw])
        raise
    if batch.shape[1:] == spec.shape:
        return batch
    _require_shape(spec, [batch.shape[1:]])
    return batch.reshape(-1, *spec.shape)


def as_batch(spec: ObsSpec, obs: Any) -> tuple[Any, bool]:
    """A caller's observation, or batch of them, checked against the spec; and whether it was a batch."""
    if isinstance(spec, dict) and _is_list_of_observations(spec, obs):
        return optree.tree_map(
            lambda *rows: np.concatenate(rows), *(as_batch(spec, each)[0] for each in obs)
        ), True
    sizes: set[int | None] = set()

    def convert(spec: ObsSpec, obs: Any, name: str) -> Any:
        if isinstance(spec, ArraySpec):
            array = np.asarray(obs.numpy(force=True) if isinstance(obs, Tensor) else obs)
            sizes.add(rows := _batch_size(spec, array.shape, name))
            return _checked_values(spec, array, name).reshape(1 if rows is None else rows, *spec.shape)
        try:
            parts = {key: part_of(obs, key) for key in spec}
        except KeyError, IndexError, TypeError, ValueError:
            raise SetupError(f"{name} must have the parts {', '.join(spec)}.") from None
        return {key: convert(spec[key], part, f"{name}[{key!r}]") for key, part in parts.items()}

    batch = convert(spec, obs, "obs")
    if len(sizes) > 1:
        raise SetupError("The parts of obs must all be single, or all be batches of one size.")
    return batch, sizes != {None}


def flat_mask(spec: MaskSpec, mask: Any) -> np.ndarray:
    """A mask that came beside an observation, as it is stored. Without one, every action is legal."""
    if mask is None:
        return np.full(spec.size, 2 if spec.ternary else 1, np.uint8)
    flags = mask_flags(mask)
    if flags.size != spec.size or (flags < 0).any():
        raise RunError(f"An action mask must hold {spec.size} flags of 0 or 1, not {flags.tolist()}.")
    return (flags if spec.ternary else flags > 0).astype(np.uint8)


def mask_flags(mask: Any) -> np.ndarray:
    """From an array, or from a tuple with one for each choice."""
    return (
        np.concatenate([np.ravel(part) for part in mask])
        if isinstance(mask, tuple | list)
        else np.ravel(mask)
    )


def part_of(obs: Any, key: str) -> Any:
    """A part of a Dict observation, whose keys may be of any type, or of a Tuple one, by its position."""
    if not hasattr(obs, "keys"):
        return obs[int(key)]
    return obs[key] if key in obs else {str(own): part for own, part in obs.items()}[key]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def _require_shape(spec: ArraySpec, shapes: list[tuple[int, ...]]) -> None:
    for shape in shapes:
        if _squeezed(shape) != _squeezed(spec.shape):
            raise RunError(
                f"The env gave an observation of the shape {shape}, but its space has {spec.shape}."
            )


def _is_list_of_observations(spec: dict[str, ObsSpec], obs: Any) -> bool:
    if not (isinstance(obs, list) and obs):
        return False
    is_tuple = all(key.isdigit() for key in spec)
    return all(isinstance(each, tuple if is_tuple else Mapping) for each in obs)


def _batch_size(spec: ArraySpec, shape: tuple[int, ...], name: str) -> int | None:
    """None for a single observation."""
    if shape == spec.shape or (shape == () and spec.size == 1):
        return None
    if shape and shape[1:] == spec.shape:
        return shape[0]
    raise SetupError(f"{name} has the shape {shape}, but the policy takes {spec.shape}, or a batch of that.")


def _checked_values(spec: ArraySpec, array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise SetupError(f"{name} must hold finite numbers.")
    stored = array.astype(spec.dtype)
    if stored.dtype.kind != "f" and not np.array_equal(stored, array):
        raise SetupError(f"{name} holds values that do not fit the env's type, {spec.dtype}.")
    if spec.categories:
        option = stored.reshape(-1, spec.size) - spec.start
        if ((option < 0) | (option >= spec.categories)).any():
            raise SetupError(f"{name} holds values outside the env's discrete space.")
    return stored
