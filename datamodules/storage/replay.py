"""A replay buffer for each group of agents."""

from collections.abc import Iterator

import torch

from lit_rl.core import (
    EnvSpec,
    Learner,
    Resources,
    SavedState,
    Seeds,
    SlotTransitions,
    TeamSpec,
    Trajectories,
)
from lit_rl.core.memory import require_room, room_on
from lit_rl.core.nests import CPU, map_leaves
from lit_rl.datamodules.storage.buffer import Buffer, HostFedBuffer
from lit_rl.datamodules.storage.priorities import Prioritised
from lit_rl.datamodules.storage.sampler import Sampler
from lit_rl.datamodules.storage.uploads import Uploads
from lit_rl.errors import SetupError, notices

PRIORITY_BYTES = 9


class Replay:
    """It lies on the learner's device if it fits there, and otherwise on the host.

    Attributes:
        ready: The groups that have a transition on every rank, and so can learn.
        more_bytes: What a subclass keeps of each transition, beyond the usual.
    """

    sampler: type[Sampler] = Sampler
    more_bytes = 0

    def __init__(
        self,
        kind: type[Buffer],
        spec: EnvSpec | TeamSpec,
        capacity: int,
        prioritised: Prioritised | None,
        learner: Learner,
        resources: Resources,
    ) -> None:
        self.kind, self.spec, self.capacity, self.prioritised = kind, spec, capacity, prioritised
        self.learner, self.resources = learner, resources
        self.step_bytes = self.more_bytes + sum(
            kind.bytes_per_step(group, resources.float_type) + PRIORITY_BYTES * bool(prioritised)
            for group in spec.groups.values()
        )
        needed, device = capacity * self.step_bytes, resources.device
        self.uploads = Uploads(
            device if device == CPU or learner.ranks.all(needed <= room_on(device)) else CPU
        )
        purpose = f"A replay of {capacity:,} transitions"
        if self.uploads.device == CPU:
            require_room(needed, purpose, "the data's `capacity`", resources.ranks_on_node)
        if self.uploads.device != device:
            notices.warning(f"{purpose} needs {needed / 1e9:,.1f} GB, so it stays in the host's memory.")

    def allocate(self, envs: int, seed: int) -> None:
        self.buffers = {
            group: self.new_buffer(own, envs * self.spec.agents_in(group), seed)
            for group, own in self.spec.groups.items()
        }
        self.ready: list[str] = []

    def new_buffer(self, spec: EnvSpec, slots: int, seed: int) -> Buffer:
        return self.kind(
            spec, self.capacity, slots, self.uploads, self.resources.float_type, self.prioritised
        )

    def add(self, transitions: list[SlotTransitions]) -> None:
        for each in transitions:
            buffer = self.buffers[each.group]
            assert isinstance(buffer, HostFedBuffer)
            buffer.add(each)

    def is_all_ready(self) -> bool:
        """Brings `ready` up to date."""
        if len(self.ready) < len(self.buffers):
            self.ready = [
                group for group, each in self.buffers.items() if self.learner.ranks.all(len(each) > 0)
            ]
        return len(self.ready) == len(self.buffers)

    def queue_priorities(self) -> None:
        for buffer in self.buffers.values():
            buffer.queue_priorities()

    def cut_episodes(self) -> None:
        for buffer in self.buffers.values():
            buffer.cut_episodes()

    def episodes_due(self, stored_steps: int, envs: int) -> Iterator[Trajectories]:
        """Batches of whole episodes to learn from after so many steps of so many envs."""
        return iter(())

    def metrics(self, seeds: Seeds) -> dict[str, float]:
        return {}

    def state_dict(self) -> SavedState:
        """On the host, views of the parts in use: saving copies nothing."""
        return {
            "buffers": {
                group: map_leaves(_alone, buffer.state_dict()) for group, buffer in self.buffers.items()
            }
        }

    def load_state_dict(self, state: SavedState, episodes_go_on: bool) -> None:
        for group, buffer in self.buffers.items():
            saved = state["buffers"][group]
            if (saved["kind"], saved["capacity"]) != (type(buffer).__name__, buffer.capacity):
                raise SetupError(
                    f"The checkpoint's replay is a {saved['kind']} of {saved['capacity']:,} transitions, "
                    f"not a {type(buffer).__name__} of {buffer.capacity:,}."
                )
            buffer.load_state_dict(saved)
        if not episodes_go_on:
            self.cut_episodes()


def _alone(value: object) -> object:
    """torch would save all of the tensor that a view is a part of."""
    return torch.from_numpy(value.numpy(force=True)) if isinstance(value, torch.Tensor) else value
