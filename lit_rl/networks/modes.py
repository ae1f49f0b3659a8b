"""Layers that behave differently in training and in evaluation."""

from torch import nn


def batch_norm_layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]


class EvaluationMode:
    """A context in which a module's batch norm and dropout evaluate. Without any, it costs nothing."""

    def __init__(self, module: nn.Module) -> None:
        dropouts = [layer for layer in module.modules() if isinstance(layer, nn.modules.dropout._DropoutNd)]
        self.layers = [layer for layer in (*batch_norm_layers(module), *dropouts) if layer.training]

    def __enter__(self) -> None:
        for layer in self.layers:
            layer.eval()

    def __exit__(self, *_: object) -> None:
        for layer in self.layers:
            layer.train()
