"""A policy from an env's raw observations to its actions, as one module that can be traced."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor, nn

from lit_rl.core import ArraySpec, Obs, ObsSpec
from lit_rl.core.action_mapping import ActionMapping
from lit_rl.core.nests import leaf_name, map_leaves
from lit_rl.networks import Policy
from lit_rl.networks.encoders import NatureCNN

Inputs = dict[
    str, np.ndarray
]  # a batch of observations, by input name, and then any parts of the policy's state


def state_names(policy: Policy) -> dict[str, str]:
    """For each input that holds a part of the policy's state, that part's key."""
    return {f"state_{position}": key for position, key in enumerate(policy.acting_state(1))}


def assemble(spec: ObsSpec, part: Callable[[str, ArraySpec], Any], path: tuple[str, ...] = ()) -> Obs:
    """An observation as a policy takes it, from what `part` gives for each input's name and spec."""
    if isinstance(spec, ArraySpec):
        return part(leaf_name(path), spec)
    return {key: assemble(child, part, (*path, key)) for key, child in spec.items()}


class Deployed(nn.Module):
    """A copy of a policy. It takes one tensor, or for Dict and Tuple observations a dict of them by name.

    One with memory also takes its state, as a tuple of tensors, and gives the action and the next state.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = copy.deepcopy(policy).eval().requires_grad_(False)
        for weight in self.policy.parameters():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)  # as files store them
        for layer in self.policy.modules():
            if isinstance(layer, NatureCNN):  # it would move bytes as 32-bit numbers, which ONNX cannot do
                layer.register_forward_pre_hook(lambda cnn, images: images[0].to(cnn.scale.dtype))
        self.to_env, self.state_names = ActionMapping(policy.spec.action), state_names(policy)
        self.state_type = policy.normaliser.one.dtype
        self.spec = policy.acting_spec.stored_obs
        paths = optree.tree_paths(self.spec)  # type: ignore[arg-type]
        is_bare = isinstance(self.spec, ArraySpec) or (policy.only_part and len(paths) == 1)
        self.only_input = leaf_name(paths[0]) if is_bare else None

    def forward(self, obs: Any, state: tuple[Tensor, ...] = ()) -> Tensor | tuple[Tensor, tuple[Tensor, ...]]:
        named = {self.only_input: obs} if self.only_input else obs
        stored = assemble(self.spec, lambda name, leaf: named[name].to(getattr(torch, leaf.dtype)))
        before = {
            key: part.to(self.state_type) for key, part in zip(self.state_names.values(), state, strict=True)
        }
        action, after = self.policy.choose(stored, before)
        next_state = tuple(part.to(given.dtype) for part, given in zip(after.values(), state, strict=True))
        return (self.to_env(action), next_state) if state else self.to_env(action)

    def arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        tensors = {name: torch.tensor(values) for name, values in inputs.items()}
        state = tuple(tensors.pop(name) for name in self.state_names)
        obs = tensors[self.only_input] if self.only_input else tensors
        return (obs, state) if state else (obs,)

    def with_float32_network(self) -> Deployed:
        """The normaliser and the action scaling keep their precision."""

        def narrow(_: nn.Module, obs: Any) -> Any:
            return map_leaves(lambda leaf: leaf.float() if leaf.is_floating_point() else leaf, obs)

        narrowed = copy.deepcopy(self)
        narrowed.policy.actor.float().register_forward_pre_hook(narrow)
        narrowed.state_type = torch.float32
        return narrowed
