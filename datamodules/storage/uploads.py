"""Takes what the host writes to the device that holds it, in one copy."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lit_rl.core.nests import map_leaves

ALIGNMENT = 8  # bytes, of the widest type

type Index = int | slice | np.ndarray


class Uploads:
    """On a CPU, NumPy writes straight into the tensors. For another device, writes wait until `flush`."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.is_remote = device, device.type != "cpu"
        self._calls: list[tuple[Callable[..., object], list[np.ndarray]]] = []

    def writer(self, tensors: object, readable: bool = False) -> np.ndarray:
        """For each tensor of a nest, what takes `[index] = array`. If readable, it recalls its writes."""
        wrap = partial(_RemoteRows, self, readable=readable) if self.is_remote else Tensor.numpy
        return map_leaves(wrap, tensors)

    def call(self, function: Callable[..., object], *arrays: np.ndarray) -> None:
        """Calls it with these arrays as tensors on the device, in its turn among the writes."""
        if self.is_remote:
            self._calls.append((function, [np.array(array, order="C") for array in arrays]))
        else:
            function(*map(torch.from_numpy, arrays))

    def flush(self) -> None:
        if not self._calls:
            return
        calls, self._calls = self._calls, []
        arrays = [array for _, own in calls for array in own]
        edges = np.cumsum([0, *(-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays)]).tolist()
        # New each time: torch holds pinned memory back from reuse until its copy has ended.
        block = torch.empty(edges[-1], dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        for array, start in zip(arrays, edges, strict=False):
            block.numpy()[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        block = block.to(self.device, non_blocking=True)
        tensors = (
            block[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
            for array, start in zip(arrays, edges, strict=False)
        )
        for function, own in calls:
            function(*[next(tensors) for _ in own])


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
        if isinstance(index, np.ndarray):
            self.uploads.call(self.tensor.__setitem__, index.astype(np.int64), values)
        else:
            self.uploads.call(self.tensor[index].copy_, values)
