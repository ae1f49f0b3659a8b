"""What the optimizer asks of an approximation of the Fisher matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from lit_rl.core import between, positive
from lit_rl.core.descriptions import RemembersArguments
from lit_rl.optim.forward_pass import ForwardPass

Average = Callable[[list[Tensor]], list[Tensor]]
ByParameter = dict[Tensor, Tensor]
State = dict[str, Any]
ALONE: Average = list  # the mean over one rank


class Curvature(RemembersArguments, ABC):
    """Turns a gradient `g` into a direction close to `(F + damping * I)^-1 g`.

    A curvature holds settings only. What it remembers lives in the optimizer's state.
    """

    def __init__(self, damping: float, subsample: float) -> None:
        self.damping = positive("damping", damping)
        self.subsample = between("subsample", positive("subsample", subsample), 0, 1)

    def layers(self, module: nn.Module) -> dict[str, nn.Module]:
        """Name the layers whose calls `solve` needs, or refuse the module with a `ValueError`."""
        return {}

    @abstractmethod
    def solve(
        self, forward: ForwardPass, gradients: ByParameter, state: State, average: Average
    ) -> ByParameter:
        """Give the direction for each parameter, changing neither parameters nor gradients.

        Args:
            forward: The pass over the samples that estimate the Fisher matrix.
            gradients: The loss's gradients, already averaged over ranks.
            state: Kept between steps and saved. It maps names to dicts of tensors and primitives.
            average: Gives the mean over ranks. Every statistic of the samples must go through it.
        """
