"""The Fisher matrix's diagonal."""

from torch import Tensor

from lit_rl.core import below_one
from lit_rl.optim.block import Block
from lit_rl.optim.curvature import State
from lit_rl.optim.layerwise import Layerwise, running_mean


class Diagonal(Layerwise):
    """Divides each element of the gradient by a running mean of its squared per-sample scores.

    Args:
        damping: Added to the Fisher matrix's diagonal.
        decay: The weight of the history in the running mean. 0 uses the current batch alone.
        subsample: The share of the batch that estimates the Fisher matrix, drawn anew at each step.
    """

    def __init__(self, damping: float = 0.01, decay: float = 0.5, subsample: float = 1.0) -> None:
        super().__init__(damping, subsample)
        self.decay = below_one("decay", decay)

    def solve_block(self, block: Block, state: State) -> Tensor:
        return block.gradient / (running_mean(state, "scales", block.diagonal(), self.decay) + self.damping)
