"""Has the compiler write a kernel for each float32 matmul of a graph, from its own template for CPUs.

Such a kernel starts at once, where oneDNN takes about 10 µs to set a matmul up. The compiler would use the
template by itself only for frozen weights, or by timing candidates, which no resumed run could repeat.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config, ir
from torch._inductor.codegen.cpp_bmm_template import CppBmmTemplate
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.lowering import register_lowering

from lit_rl.tuning.matmuls import LANES

MOST_MULTIPLY_ADDS = 2**26  # beyond this, oneDNN's packing of the matrices repays its set-up

OPTIONS = {
    # The only way to give GCC flags. Without the first it keeps the sums in memory, at a third of the speed;
    # the second drops thousands of warnings about torch's headers.
    "cpp.march": f"{config.cpp.march or 'native'} -fno-tree-loop-distribute-patterns -w",
    "epilogue_fusion": False,  # it fails on a batched matmul with two readers
    # Graphs are cached by their operations, so a change to this file would otherwise go unnoticed.
    "unsafe_marked_cacheable_functions": {__name__: hashlib.sha256(Path(__file__).read_bytes()).hexdigest()},
}


def generated_matmul(left: Tensor, right: Tensor) -> Any:
    """`left @ right`, for matrices or batches of them."""
    if left.shape[-2:].numel() * right.shape[-1] > MOST_MULTIPLY_ADDS:
        return NotImplemented
    if left.ndim == 2:
        return generated_matmul(left[None], right[None])[0]
    (members, rows, _), columns = left.shape, right.shape[-1]
    # As (BᵀAᵀ)ᵀ, if that saves well more copying than turning the result back takes.
    if _copying(right.mT, left.mT) + 1.5 * members * rows * columns < _copying(left, right):
        return force_stride_order(_matmul(right.mT, left.mT).mT, (rows * columns, columns, 1))
    return _matmul(left, right)


def _copying(left: Tensor, right: Tensor) -> float:
    """The cost, in elements copied, of giving the kernel contiguous matrices and whole vectors of columns."""
    padding = -right.shape[-1] % LANES
    return (
        left.numel() * (left.stride(-1) != 1)
        + right.numel() * (right.stride(-1) != 1 or padding > 0)
        + left.numel() * padding / LANES
    )


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    columns = right.shape[-1]
    if padding := -columns % LANES:
        return _kernel(left, torch.nn.functional.pad(right, (0, padding)))[..., :columns].contiguous()
    return _kernel(left, right)


@torch.library.custom_op("lit_rl::matmul", mutates_args=(), tags=[torch.Tag.flexible_layout])
def _kernel(left: Tensor, right: Tensor) -> Tensor:
    return torch.bmm(left, right)


_kernel.register_fake(torch.bmm)


@register_lowering(torch.ops.lit_rl.matmul.default)
def _write_kernel(left: Any, right: Any) -> Any:
    shape = [*left.get_size()[:2], right.get_size()[2]]
    inputs = [
        ir.ExternKernel.realize_input(ir.ExternKernel.require_contiguous(each)) for each in (left, right)
    ]
    kernels: list[Any] = []
    _Template.add_choices(kernels, ir.FixedLayout(left.get_device(), left.get_dtype(), shape), inputs)
    return kernels[0].output_node()


class _Template(CppBmmTemplate):
    # Or else its text would be parsed again for each matmul.
    _template_from_string = staticmethod(functools.cache(CppBmmTemplate._template_from_string))

    def _cache_blocking(self, num_threads: int) -> Any:
        """Given several blocks of columns at once, it would read the first of an unpacked matrix for each."""
        return super()._cache_blocking(num_threads)._replace(block_n=1)

    def codegen_microkernel_def(self) -> str:
        """One inner kernel serves all matmuls of a graph, and so is compiled once."""
        inner = self.render_options["micro_gemm"]
        inner.name = "tile_{}x{}".format(*inner.register_blocking)
        return (
            f"#ifndef HAS_{inner.name}\n#define HAS_{inner.name}\n{super().codegen_microkernel_def()}\n#endif"
        )
