"""Deals a rollout out into minibatches."""

from typing import Any, TypeVar

import optree
import torch

from lit_rl.core.batches import split_rows

Batch = TypeVar("Batch")


def flatten_steps(batch: Batch) -> Batch:
    """`[time, env, ...]` to `[row, ...]`."""
    return optree.tree_map(lambda leaf: leaf.flatten(0, 1), batch)  # type: ignore[arg-type, return-value]


def shuffle(batch: Batch, size: int) -> Batch:
    """`[row, ...]` to `[minibatch, size, ...]` in a new order. Leftover rows sit this epoch out."""
    first: Any = optree.tree_leaves(batch)[0]  # type: ignore[arg-type]
    size = min(size, len(first))
    order = torch.randperm(len(first), device=first.device)[: len(first) // size * size]
    return optree.tree_map(lambda leaf: leaf.index_select(0, order).unflatten(0, (-1, size)), batch)  # type: ignore[arg-type, return-value]


def unstack(batch: Batch) -> list[Batch]:
    """`[minibatch, size, ...]` to a list of `[size, ...]` views."""
    first: Any = optree.tree_leaves(batch)[0]  # type: ignore[arg-type]
    return split_rows(flatten_steps(batch), first.shape[1])
