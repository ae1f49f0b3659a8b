"""Observations and batches are tensors or arrays, alone or nested in dicts and tuples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor

# jsonargparse reads signatures, and never gets to the end of a recursive `type` alias.
Obs = Tensor | dict[str, "Obs"]
HostObs = np.ndarray | dict[str, "HostObs"]
type SavedState = dict[str, Any]  # tensors and primitives, as a checkpoint holds them

CPU = torch.device("cpu")


def map_leaves(function: Callable[..., object], nest: object, *others: object) -> Any:
    """A nest of the same shape, from `function` of each leaf and of the others' leaves in its place."""
    return optree.tree_map(function, nest, *others)  # type: ignore[arg-type]


def leaves(nest: object) -> list[Any]:
    return optree.tree_leaves(nest)  # type: ignore[arg-type]


def assign[Nest](destination: Nest, index: object, source: Nest) -> None:
    """`destination[index] = source`, for each array in two dicts of them."""
    if isinstance(destination, dict):
        for key, part in destination.items():
            assign(part, index, source[key])  # type: ignore[index]
    else:
        destination[index] = source  # type: ignore[index]


def choose[Nest](is_chosen: Tensor, chosen: Nest, others: Nest) -> Nest:
    """Each row from one nest or from the other."""

    def rows(one: Tensor, other: Tensor) -> Tensor:
        return torch.where(is_chosen.view(-1, *[1] * (one.ndim - 1)), one, other)

    return map_leaves(rows, chosen, others)


def to_tensors(arrays: HostObs, device: torch.device) -> Obs:
    """On a CPU they share the arrays' memory."""
    return map_leaves(lambda leaf: torch.from_numpy(leaf).to(device), arrays)


def to_arrays(tensors: Obs) -> HostObs:
    return map_leaves(lambda leaf: leaf.numpy(force=True), tensors)


def to_device[Nest](tensors: Nest, device: torch.device) -> Nest:
    return map_leaves(lambda leaf: leaf.to(device), tensors)


def leaf_name(path: tuple[object, ...]) -> str:
    """`obs` for a plain observation; for a part of a Dict or Tuple, its keys or positions joined by dots."""
    return ".".join(map(str, path)) or "obs"


def leaves_by_name(nest: Any) -> dict[str, Any]:
    paths, found, _ = optree.tree_flatten_with_path(nest)
    return dict(zip(map(leaf_name, paths), found, strict=True))
