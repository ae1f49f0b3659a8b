"""One layer's block of the Fisher matrix, known through its inputs and output gradients."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_rl.optim.curvature import ALONE, Average, ByParameter

# Samples are processed in chunks of about this many elements: an image batch's patches and per-sample
# gradients would not fit in memory at once, and on a CPU a small chunk stays in the cache.
CPU_CHUNK = 2**18
DEVICE_CHUNK = 2**25


class Block:
    """The second moment of a layer's per-sample scores, averaged over ranks.

    The weight and the bias form one `[outputs, columns]` matrix, with the bias last. A sample's score is
    the sum, over the positions at which the layer is applied, of `outer(delta, activation)`.

    Args:
        layer: An `nn.Linear`, or an `nn.Conv2d` with one group.
        gradients: The loss's gradients. A weight or bias that has none is left out of the matrix.
        inputs: What the layer was given, one row per sample.
        deltas: The gradient of the summed log-likelihood at the layer's output.
        average: Gives the mean over ranks.
    """

    def __init__(
        self, layer: nn.Module, gradients: ByParameter, inputs: Tensor, deltas: Tensor, average: Average
    ) -> None:
        self._layer, self._inputs, self._average = layer, inputs, average
        self._has_weight, self._has_bias = layer.weight in gradients, layer.bias in gradients
        self._parameters = [p for p in (layer.weight, layer.bias) if isinstance(p, Tensor) and p in gradients]
        self.gradient = torch.cat([gradients[p].reshape(len(p), -1) for p in self._parameters], dim=1)
        outputs, columns = self.gradient.shape
        if isinstance(layer, nn.Conv2d):
            deltas = deltas.movedim(1, -1)
        self._deltas = deltas.reshape(len(deltas), -1, outputs)
        self.samples, self._positions, _ = self._deltas.shape
        self.has_all_samples = average is ALONE
        self.score_elements = self.samples * (
            outputs + columns if self._positions == 1 else outputs * columns
        )
        per_sample = self._positions * (outputs + columns) + (self._positions > 1) * outputs * columns
        self._chunk_size = max(1, (CPU_CHUNK if inputs.is_cpu else DEVICE_CHUNK) // per_sample)

    def split(self, matrix: Tensor) -> ByParameter:
        """Cut a matrix shaped like `gradient` into its weight and bias."""
        parts = matrix.split([p[0].numel() for p in self._parameters], dim=1)
        return {p: part.reshape(p.shape) for p, part in zip(self._parameters, parts, strict=True)}

    def factors(self) -> tuple[Tensor, Tensor]:
        """The float64 second moments of the deltas and of the activations.

        Their Kronecker product approximates the block. Over positions, the first is a sum and the second
        a mean (Grosse and Martens, 2016).
        """
        output_factor, input_factor = (self.gradient.new_zeros(n, n).double() for n in self.gradient.shape)
        for deltas, activations in self._chunks():
            output_factor += _outer_sum(deltas, deltas)
            input_factor += _outer_sum(activations, activations)
        output_factor, input_factor = self._mean(output_factor, input_factor / self._positions)
        return output_factor, input_factor

    def diagonal(self, basis: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """The mean squared score, optionally in the basis given by output and input eigenvectors."""
        total = torch.zeros_like(self.gradient)
        rotations = [vectors.to(total.dtype) for vectors in basis or ()]
        for deltas, activations in self._chunks():
            if rotations:
                deltas, activations = deltas @ rotations[0], activations @ rotations[1]
            if self._positions == 1:
                total += _outer_sum(deltas.square(), activations.square())
            else:
                total += (deltas.mT @ activations).square().sum(dim=0)
        return self._mean(total)[0]

    def product(self, matrix: Tensor) -> Tensor:
        """The exact block times a matrix shaped like `gradient`, without forming the block."""
        total = torch.zeros_like(self.gradient)
        for deltas, activations in self._chunks():
            projections = (activations @ matrix.T).mul_(deltas).sum(dim=(1, 2), keepdim=True)
            total += _outer_sum(projections * deltas, activations)
        return self._mean(total)[0]

    def scores(self) -> tuple[Tensor, Tensor]:
        """This rank's, in float64. The rows' outer products, flattened, are the J of the block JᵀJ."""
        lefts, rights = zip(*self._factored_scores(), strict=True)
        return torch.cat(lefts) / self.samples**0.5, torch.cat(rights)

    def dense(self) -> Tensor:
        """The whole block, in float64."""
        size = self.gradient.numel()
        total = self.gradient.new_zeros(size, size, dtype=torch.float64)
        for left, right in self._factored_scores():
            scores = (left[:, :, None] * right[:, None]).flatten(1)
            total.addmm_(scores.T, scores)
        return self._mean(total)[0]

    def _factored_scores(self) -> Iterator[tuple[Tensor, Tensor]]:
        """A sum over several positions has no factors, so it stands beside a 1."""
        for deltas, activations in self._chunks():
            if self._positions == 1:
                yield deltas[:, 0].double(), activations[:, 0].double()
            else:
                scores = (deltas.double().mT @ activations.double()).flatten(1)
                yield scores, scores.new_ones(len(scores), 1)

    def _mean(self, *totals: Tensor) -> list[Tensor]:
        return self._average([total / self.samples for total in totals])

    def _chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Deltas and activations, as `[chunk, positions, outputs]` and `[chunk, positions, columns]`."""
        if isinstance(self._layer, nn.Conv2d):
            activations = map(self._activations, self._inputs.split(self._chunk_size))
            return zip(self._deltas.split(self._chunk_size), activations, strict=True)
        return zip(self._deltas.split(self._chunk_size), self._kept_activations, strict=True)

    @cached_property
    def _kept_activations(self) -> list[Tensor]:
        return [self._activations(inputs) for inputs in self._inputs.split(self._chunk_size)]

    def _activations(self, inputs: Tensor) -> Tensor:
        shape = (len(inputs), self._positions)
        columns = []
        if self._has_weight:
            seen = _patches(self._layer, inputs) if isinstance(self._layer, nn.Conv2d) else inputs
            columns.append(seen.reshape(*shape, -1))
        if self._has_bias:
            columns.append(inputs.new_ones(*shape, 1))
        return torch.cat(columns, dim=2)


def mean_squared_scores(
    layer: nn.Module, parameters: dict[str, Tensor], inputs: Tensor, deltas: Tensor
) -> list[Tensor]:
    """The diagonal of any layer's block, for each of these parameters."""

    def likelihood(weights: dict[str, Tensor], row: Tensor, delta: Tensor) -> Tensor:
        return (torch.func.functional_call(layer, weights, row[None].clone())[0] * delta).sum()

    weights = {name: each.detach() for name, each in parameters.items()}
    totals = {name: torch.zeros_like(each) for name, each in weights.items()}
    rows = max(
        1, (CPU_CHUNK if inputs.is_cpu else DEVICE_CHUNK) // sum(each.numel() for each in weights.values())
    )
    for chunk in zip(inputs.split(rows), deltas.split(rows), strict=True):
        for name, scores in torch.func.vmap(torch.func.grad(likelihood), (None, 0, 0))(
            weights, *chunk
        ).items():
            totals[name] += scores.square().sum(dim=0)
    return [total / len(inputs) for total in totals.values()]


def _outer_sum(left: Tensor, right: Tensor) -> Tensor:
    return left.flatten(0, 1).T @ right.flatten(0, 1)


def _patches(layer: nn.Conv2d, images: Tensor) -> Tensor:
    """What the kernel covers at each position, as `[samples, positions, channels * height * width]`."""
    padding: list[int] = []
    for axis in (1, 0):
        if isinstance(layer.padding, str):
            total = layer.dilation[axis] * (layer.kernel_size[axis] - 1) if layer.padding == "same" else 0
        else:
            total = 2 * layer.padding[axis]
        padding += [total // 2, total - total // 2]
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = functional.pad(images, padding, mode)
    return functional.unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride).mT
