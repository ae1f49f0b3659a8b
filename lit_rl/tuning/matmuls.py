"""Chooses the library that multiplies float32 matrices."""

import functools
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

LANES = 16  # floats in a vector register
LARGE_MATMUL = 2**21  # multiply-adds; below this, oneDNN's set-up costs more than its kernels save
# The calls that save twice the 0.5 s of generating a large matmul's kernel. A smaller one saves less.
CALLS_TO_REPAY_GENERATING = 50_000
LARGE_IF_GENERATED = 2**22  # multiply-adds; up to here, two cores that share no cache are slower than one

_SWITCH: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


class _OfferBfloat16:
    def __enter__(self) -> None:
        self.before, _SWITCH.fp32_precision = _SWITCH.fp32_precision, "bf16"

    def __exit__(self, *_: object) -> None:
        _SWITCH.fp32_precision = self.before


def large_matmuls() -> AbstractContextManager[None]:
    """Sends matmuls to oneDNN on AMD processors, where MKL leaves half of each AVX-512 unit idle.

    Allowing bfloat16 inside float32 matmuls is torch's only switch for that. Without matrix units oneDNN
    declines the offer and stays in float32, which is checked first.
    """
    return _OfferBfloat16() if _onednn_is_faster_and_exact() else nullcontext()


def generating_is_faster() -> bool:
    """Whether generated kernels are known to beat the libraries with this processor, compiler and torch."""
    is_gcc = re.search(r"\bg\+\+", Path(cpp_compiler()).name) is not None
    return is_gcc and _is_amd_with_avx512() and torch.__version__ >= "2.13"


def cpp_compiler() -> str:
    return os.environ.get("CXX", "g++")


def _is_amd_with_avx512() -> bool:
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_f"))


@functools.cache
def _onednn_is_faster_and_exact() -> bool:
    if not _is_amd_with_avx512():
        return False
    needs_every_bit = torch.full((256, 256), 1 + 2.0**-23, dtype=torch.float32)
    with _OfferBfloat16(), torch.autocast("cpu", enabled=False):
        return torch.equal(needs_every_bit @ torch.eye(256, dtype=torch.float32), needs_every_bit)
