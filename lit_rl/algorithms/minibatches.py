"""Deals a rollout out into minibatches."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_rl.algorithms.statistics import PackedMetrics, packed
from lit_rl.core import Metrics, PolicyState, Rollout, Unit
from lit_rl.core.nests import leaves, map_leaves
from lit_rl.engine import is_accelerated
from lit_rl.networks.memory import IS_FIRST


def flatten_steps[Batch](batch: Batch) -> Batch:
    """`[time, env, ...]` to `[row, ...]`."""
    return map_leaves(lambda leaf: leaf.flatten(0, 1), batch)


def memory_in(rollout: Rollout) -> PolicyState:
    """The policy's state at each row, and the rows that do not go on from the one before."""
    if not rollout.state:
        return {}
    is_first = (rollout.terminated | rollout.truncated).roll(1, dims=0)
    is_first[0] = True
    return flatten_steps(rollout.state | {IS_FIRST: is_first})


class Minibatches[Batch]:
    """Keeps up to `capacity` rows in place, so that an update which draws its own can repeat without Python.

    Args:
        owner: The prefixes of the algorithm's routines and of its metrics.
    """

    def __init__(
        self,
        update: Callable[[Batch], Metrics],
        like: Batch,
        capacity: int,
        size: int,
        epochs: int,
        is_counted: bool,
        owner: tuple[str, str],
    ) -> None:
        self.rows: Batch = map_leaves(lambda leaf: leaf.new_empty(capacity, *leaf.shape[1:]), like)
        self._leaves: list[Tensor] = leaves(self.rows)
        self.capacity, self.size, self.epochs = capacity, size, epochs
        self.order = self._leaves[0].new_zeros(epochs * capacity, dtype=torch.int64)
        self.cursor = self.order.new_zeros(1)
        self.update, self.prefix, name = update, owner[1], owner[0] + getattr(update, "__name__", "update")
        self.unit = Unit(name, self._update, (size, epochs), 0, is_counted, is_accelerated(update))

    def deal(self, rows: Batch, span: int, envs: int) -> list[Unit]:
        """Takes in rows that were `[time, env]`, shuffles them in sequences of `span`, and gives an epoch."""
        count = len((given := leaves(rows))[0])
        torch._foreach_copy_([leaf[:count] for leaf in self._leaves], given)
        used = count // self.size * self.size  # leftover rows sit an epoch out
        for order in self.order[: self.epochs * used].view(self.epochs, used):
            order.copy_(shuffled(count, span, envs, order.device)[:used])
        self.cursor.zero_()
        return [self.unit] * (count // self.size)

    def _update(self) -> PackedMetrics:
        places = self.cursor * self.size + torch.arange(self.size, device=self.cursor.device)
        chosen = self.order.index_select(0, places)
        self.cursor.add_(1)
        batch = map_leaves(lambda leaf: leaf.index_select(0, chosen), self.rows)
        return packed(self.update(batch), self.prefix)


def shuffled(count: int, span: int, envs: int, device: torch.device) -> Tensor:
    """A sequence may run from one env into the next, since each env's first row brings its own state."""
    if span == 1:
        return torch.randperm(count, device=device)
    by_env = torch.arange(count, device=device).view(-1, envs).T.flatten()
    if count // envs % span:  # or the same rows would always be left over
        by_env = by_env.roll(int(torch.randint(count, ())))
    sequences = by_env[: count // span * span].view(-1, span)
    return sequences[torch.randperm(len(sequences), device=device)].flatten()
