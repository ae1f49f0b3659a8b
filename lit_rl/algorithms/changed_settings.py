"""Settings that differ from a checkpoint's, where they only give weights their first values."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor

from lit_rl.core.descriptions import PRIMITIVES, loosely, revive
from lit_rl.core.random_state import separate_random_state
from lit_rl.errors import SetupError

EXECUTION_SETTINGS = ("compile", "tf32", "cuda_graphs")  # they say how an algorithm runs, not what it learns


def changed_settings(kind: type, saved: dict[str, Any], own: dict[str, Any]) -> list[str]:
    """A setting that one of the two lacks has its default there."""
    defaults = {
        name: each.default
        for base in reversed(kind.__mro__)
        if "__init__" in vars(base) and base is not object
        for name, each in inspect.signature(base.__init__).parameters.items()  # type: ignore[misc]
        if type(each.default) in PRIMITIVES and name != "normalise_obs"  # whose default has changed
    }
    before, now = loosely(defaults | saved), loosely(defaults | own)
    return [
        name
        for name in {**before, **now}
        if name not in EXECUTION_SETTINGS and before.get(name) != now.get(name)
    ]


def apply_initial_values(algorithm: Any, checkpoint: dict[str, Any], changed: list[str]) -> None:
    """Puts a new starting value, such as SAC's temperature, in place of the learned one.

    A setting that would draw a layer's weights anew is refused, since the checkpoint is there to give those.
    """
    saved, weights = checkpoint.get("hyper_parameters", {}), checkpoint["state_dict"]
    try:
        earlier = {name: value for name, value in algorithm.arguments.items() if name not in changed}
        earlier |= revive({name: saved[name] for name in changed if name in saved})
        before = _initial_state(algorithm, earlier)
    except SetupError, TypeError:  # those settings are of code that is no longer there
        return
    for name, tensor in _initial_state(algorithm, algorithm.arguments).items():
        if name not in before or tensor.shape != before[name].shape or torch.equal(tensor, before[name]):
            continue
        if (tensor != tensor.flatten()[0]).any():
            raise SetupError(
                f"The change to {', '.join(changed)} sets the first values of {name}, which the checkpoint "
                "would replace. Leave that setting as it was, or start without the checkpoint."
            )
        weights[name] = tensor.to(weights[name].dtype)


def _initial_state(algorithm: Any, settings: dict[str, Any]) -> dict[str, Tensor]:
    with separate_random_state(seed=0):
        fresh = type(algorithm)(**copy.deepcopy(settings))
        fresh.build_for(algorithm.data.spec)
    return fresh.state_dict()
