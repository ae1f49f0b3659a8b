"""What the ranks of a run do together. With one rank, each call returns at once."""

import socket
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from lit_rl.engine.distribution.shared_memory import SharedSum
from lit_rl.errors import RunError

# A custom operator takes only tensors, so it finds these here.
_shared_sum: SharedSum | None = None
_lost_contact = False


def _sum_over_ranks(flat: Tensor) -> Tensor:
    try:
        if _shared_sum is not None:
            return _shared_sum(flat)
        total = flat.clone()
        dist.all_reduce(total)
    except RuntimeError as error:
        raise _lost(error) from error
    return total


def _lost(error: RuntimeError) -> RunError:
    global _lost_contact
    _lost_contact = True
    own = f"Rank {dist.get_rank()} lost contact with another rank: {error}"
    return RunError(str(error) if isinstance(error, RunError) else own)


# As an operator, the reduction can sit inside a compiled update, between gradients and step.
_library = torch.library.Library("lit_rl", "DEF")
_library.define("sum_over_ranks(Tensor flat) -> Tensor")
_library.impl("sum_over_ranks", _sum_over_ranks, "CompositeExplicitAutograd")
torch.library.register_fake("lit_rl::sum_over_ranks", lambda flat: torch.empty_like(flat))


class Ranks:
    """Every rank must make the same calls in the same order.

    Attributes:
        on_node: How many ranks run on this rank's machine.
        cores: This rank's share of the cores that it may use.
    """

    def __init__(
        self, rank: int = 0, size: int = 1, device: torch.device | None = None, nodes: int = 1
    ) -> None:
        global _shared_sum, _lost_contact
        self.rank, self.size, _lost_contact = rank, size, False
        self.device = device or torch.device("cpu")
        process = psutil.Process()
        cores = set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count()))
        host = socket.gethostname()
        neighbours = [
            their_cores for their_host, their_cores in self.gather((host, cores)) if their_host == host
        ]
        self.on_node = len(neighbours)
        self.cores = max(1, len(cores) // sum(1 for their_cores in neighbours if their_cores & cores))
        self.close()
        if size > 1 and nodes == 1 and self.device.type == "cpu":
            _shared_sum = SharedSum.connect(rank, size, self.gather)

    @property
    def has_lost_contact(self) -> bool:
        return _lost_contact

    @property
    def can_be_captured(self) -> bool:
        """Only NCCL reduces on the GPU's stream. A CUDA graph would replay none of gloo's or MPI's work."""
        return self.size == 1 or dist.get_backend() == "nccl"

    def average(self, tensors: list[Tensor]) -> list[Tensor]:
        """The mean over ranks of each tensor, in one flat reduction."""
        if self.size == 1:
            return tensors
        flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        parts = (torch.ops.lit_rl.sum_over_ranks(flat) / self.size).split([t.numel() for t in tensors])
        return [part.view(tensor.shape).to(tensor.dtype) for part, tensor in zip(parts, tensors, strict=True)]

    def total(self, values: list[float]) -> list[float]:
        if self.size == 1:
            return values
        return _sum_over_ranks(torch.tensor(values, dtype=torch.float64, device=self.device)).tolist()

    def all(self, flag: bool) -> bool:
        return not self.total([float(not flag)])[0]

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        try:
            dist.all_gather_object(values, value)
        except RuntimeError as error:
            raise _lost(error) from error
        return values

    def abandon(self) -> None:
        """Hangs up on the other ranks, so that their next collective fails instead of waiting."""
        self.close()
        if self.size > 1 and dist.is_initialized():
            if dist.get_backend() == "nccl":
                dist.distributed_c10d._abort_process_group()
            elif dist.get_backend() == "gloo":
                dist.destroy_process_group()

    def close(self) -> None:
        global _shared_sum
        if _shared_sum is not None:
            _shared_sum.close()
        _shared_sum = None
