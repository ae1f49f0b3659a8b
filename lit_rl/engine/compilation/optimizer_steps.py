"""One optimizer step, in a form that can be traced whatever the optimizer's class."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from lit_rl.engine.overrides import override


def traced_step(optimizer: Optimizer, is_finite: Tensor | None = None) -> None:
    """Steps without reading anything on the host. Unless `is_finite`, the step is taken back."""
    held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    held += [
        each for state in optimizer.state.values() for each in state.values() if isinstance(each, Tensor)
    ]
    before = [] if is_finite is None else [each.detach().clone() for each in held]
    with _capturable(optimizer):
        optimizer.step()
    with torch.no_grad():
        for tensor, old in zip(held, before, strict=False):
            tensor.copy_(torch.where(is_finite, tensor, old))  # type: ignore[arg-type]


@contextmanager
def _capturable(optimizer: Optimizer) -> Iterator[None]:
    """torch's optimizers have a form without branches, which on a CPU they allow only the compiler to use."""
    with ExitStack() as undo:
        override(torch.compiler, "is_compiling", lambda: True, undo)
        for group in optimizer.param_groups:
            changes = {name: on for name, on in (("capturable", True), ("foreach", False)) if name in group}
            undo.callback(group.update, {name: group[name] for name in changes})
            group.update(changes)
        yield
