"""Takes what the host writes to the device that holds it, in one copy."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.core.nests import map_leaves
from lit_rl.engine.compilation.cuda_graphs import CudaGraphed

ALIGNMENT = 8  # bytes, of the widest type
REPEATS_TO_CAPTURE = 8
MOST_GRAPHS, MOST_COUNTED = 32, 1024

type Index = int | slice | np.ndarray


class _Call(NamedTuple):
    """A function, and the type and shape of each of its arguments."""

    function: Callable[..., object]
    arguments: tuple[tuple[np.dtype, tuple[int, ...]], ...]


class Uploads:
    """On a CPU, NumPy writes straight into the tensors. For another device, writes wait until `flush`.

    Steps repeat a few sequences of writes. With `captures`, each of those becomes one CUDA graph.
    """

    def __init__(self, device: torch.device, captures: bool = False) -> None:
        self.device, self.is_remote = device, device.type != "cpu"
        self.captures = captures and device.type == "cuda"
        self.graphs: dict[tuple[_Call, ...], CudaGraphed] = {}
        self._repeats: Counter[tuple[_Call, ...]] = Counter()
        self._calls: list[_Call] = []
        self._arrays: list[np.ndarray] = []
        self._only_writes = True

    def writer(self, tensors: object, readable: bool = False) -> np.ndarray:
        """For each tensor of a nest, what takes `[index] = array`. If readable, it recalls its writes."""
        self.graphs.clear()  # they would keep alive a tensor that these replace
        self._repeats.clear()
        wrap = partial(_RemoteRows, self, readable=readable) if self.is_remote else Tensor.numpy
        return map_leaves(wrap, tensors)

    def call(self, function: Callable[..., object], *arrays: np.ndarray, is_write: bool = False) -> None:
        """Calls it with these arrays as tensors on the device, in its turn among the writes."""
        if not self.is_remote:
            function(*map(torch.from_numpy, arrays))
            return
        self._calls.append(_Call(function, tuple([(array.dtype, array.shape) for array in arrays])))
        self._arrays += [np.array(array, order="C") for array in arrays]
        self._only_writes &= is_write

    def flush(self) -> None:
        if not self._calls:
            return
        calls, arrays, may_capture = tuple(self._calls), self._arrays, self.captures and self._only_writes
        self._calls, self._arrays, self._only_writes = [], [], True
        # New each time: torch holds pinned memory back from reuse until its copy has ended.
        size = sum([_aligned(array.nbytes) for array in arrays])
        block = torch.empty(size, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        packed, start = block.numpy(), 0
        for array in arrays:
            packed[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
            start += _aligned(array.nbytes)
        graph = self._graph(calls) if may_capture else None
        (graph or partial(_unpack, calls))(block.to(self.device, non_blocking=True))

    def _graph(self, calls: tuple[_Call, ...]) -> CudaGraphed | None:
        if (graph := self.graphs.get(calls)) is None and len(self.graphs) < MOST_GRAPHS:
            if len(self._repeats) >= MOST_COUNTED:
                self._repeats.clear()
            self._repeats[calls] += 1
            if self._repeats[calls] >= REPEATS_TO_CAPTURE:
                graph = self.graphs[calls] = CudaGraphed(partial(_unpack, calls), on_failure=lambda _: None)
        return graph


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _unpack(calls: tuple[_Call, ...], block: Tensor) -> None:
    start = 0
    for function, arguments in calls:
        tensors = []
        for dtype, shape in arguments:
            size = dtype.itemsize * math.prod(shape)
            tensors.append(block[start : start + size].view(getattr(torch, dtype.name)).view(shape))
            start += _aligned(size)
        function(*tensors)


class _RemoteRows:
    def __init__(self, uploads: Uploads, tensor: Tensor, readable: bool) -> None:
        self.uploads, self.tensor, self.dtype = uploads, tensor, str(tensor.dtype).removeprefix("torch.")
        self.copy = np.zeros(tensor.shape if readable else 0, self.dtype)

    def __getitem__(self, index: Index) -> np.ndarray:
        return self.copy[index]

    def __setitem__(self, index: Index, values: np.ndarray) -> None:
        if len(self.copy):
            self.copy[index] = values
        values = np.asarray(values, self.dtype)
        if isinstance(index, slice) and index == slice(None):
            self.uploads.call(self.tensor.copy_, values, is_write=True)
        else:  # as an array, the index is data, so one graph serves every row
            rows = np.arange(*index.indices(len(self.tensor))) if isinstance(index, slice) else index
            self.uploads.call(self._put, np.array(rows, np.int64, ndmin=1), values, is_write=True)

    def _put(self, rows: Tensor, values: Tensor) -> None:
        self.tensor[rows] = values
