"""Replays a function's GPU kernels with a single launch."""

from collections.abc import Callable
from typing import Any

import optree
import torch
from torch import Tensor

WARM_UP_CALLS = 2  # libraries allocate and tune on first use, which a capture cannot hold


class CudaGraphed:
    """Every call does its work exactly once: warm-up calls are real ones, and capturing runs nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []
        self.outputs: Any = None

    def __call__(self, *inputs: Tensor) -> Any:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            return self._warm_up(inputs)
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.outputs = self.function(*self.inputs)
        torch._foreach_copy_(self.inputs, list(inputs))
        self.graph.replay()
        return optree.tree_map(torch.clone, self.outputs)  # the next replay overwrites them

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Any:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            outputs = self.function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return optree.tree_map(torch.clone, outputs)
