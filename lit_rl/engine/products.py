"""Chooses the library that multiplies float32 matrices."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

LARGE_PRODUCT = 2**21  # multiply-adds; below this, oneDNN's set-up costs more than its kernels save


@contextmanager
def _precision(backend: Any, precision: str) -> Iterator[None]:
    before, backend.fp32_precision = backend.fp32_precision, precision
    try:
        yield
    finally:
        backend.fp32_precision = before


@contextmanager
def large_products() -> Iterator[None]:
    """Sends products to oneDNN on AMD processors, where MKL leaves half of each AVX-512 unit idle.

    Allowing bfloat16 inside float32 products is torch's only switch for that. Without matrix units oneDNN
    declines the offer and stays in float32, which is checked first.
    """
    if not _onednn_is_faster_and_exact():
        yield
        return
    with _precision(torch.backends.mkldnn.matmul, "bf16"):  # type: ignore[attr-defined]
        yield


@functools.cache
def _onednn_is_faster_and_exact() -> bool:
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if not ("AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f")):
        return False
    needs_every_bit = torch.full((256, 256), 1 + 2.0**-23, dtype=torch.float32)
    with _precision(torch.backends.mkldnn.matmul, "bf16"), torch.autocast("cpu", enabled=False):  # type: ignore[attr-defined]
        return torch.equal(needs_every_bit @ torch.eye(256, dtype=torch.float32), needs_every_bit)
