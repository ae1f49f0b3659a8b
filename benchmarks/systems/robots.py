"""The update and the simulator at 96x96 with four robots: python -m systems.robots"""

import copy
import statistics
import time

import torch
from harness.turns import describe_machine
from lightning.pytorch import Callback, Trainer
from torch import nn
from torch.nn import functional

from lit_rl.algorithms import DQN, Team
from lit_rl.datamodules import ReplayDataModule
from lit_rl.networks import SmallQMap
from systems.robot_decisions import seconds_per_decision

ENV = {"team": {"lifting": 4}, "map_size": 96, "pixels_per_metre": 96, "intention": "ramp"}
STATES = 1_000


class PlainQMap(nn.Module):
    """The same network, as one would first write it."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(5, 16, 3, stride=2, padding=1)
        self.first = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1)
        )
        dilated = {"padding": 2, "dilation": 2}
        self.second = nn.Sequential(
            nn.Conv2d(16, 32, 3, **dilated), nn.ReLU(), nn.Conv2d(32, 32, 3, **dilated)
        )
        self.shortcut, self.head = nn.Conv2d(16, 32, 1), nn.Conv2d(32, 2, 1)

    def forward(self, state):
        features = self.stem(state).relu()
        features = (self.first(features) + features).relu()
        features = (self.second(features) + self.shortcut(features)).relu()
        return functional.interpolate(
            self.head(features), scale_factor=2, mode="bilinear", align_corners=True
        ).flatten(1)


def plain_update(batch):
    online = PlainQMap()
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    state, next_state = (
        torch.cat([obs["fields"], obs["marks"] / 8], dim=1) for obs in (batch.obs, batch.next_obs)
    )

    def update() -> None:
        with torch.no_grad():
            next_value = target(next_state).gather(1, online(next_state).argmax(1, keepdim=True))[:, 0]
            wanted = batch.reward + batch.discount * ~batch.terminated * next_value
        optimizer.zero_grad()
        functional.smooth_l1_loss(online(state).gather(1, batch.action[:, None])[:, 0], wanted).backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()

    return update


def seconds(function) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


class Measure(Callback):
    def on_train_batch_end(self, trainer, team, outputs, cycle, index) -> None:
        if team.clock.finished:
            plain = plain_update(cycle.latest["lifting"])
            update = [team.members["lifting"].update_unit(team.data.samplers["lifting"], is_counted=True)]
            pairs = [(seconds(lambda: team.run_units(update)), seconds(plain)) for _ in range(12)][2:]
            self.ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(theirs / ours for ours, theirs in pairs)
            print(
                f"update: {self.ours * 1e3:.0f} ms; plain eager PyTorch {theirs * 1e3:.0f} ms: {ratio:.2f}x"
            )


if __name__ == "__main__":
    print(describe_machine())
    sizes = {"capacity": STATES, "batch_size": 32, "random_steps": STATES, "total_steps": STATES + 4}
    data = ReplayDataModule("lit_rl.envs.robots.RobotsEnv", env_kwargs=ENV, **sizes)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=-1, callbacks=[measure := Measure()], enable_model_summary=False, **quiet)
    trainer.fit(Team(DQN(network=SmallQMap), compile=True), datamodule=data)
    for room, full in (("small_empty", True), ("large_doors", False)):
        decision = seconds_per_decision(**ENV, room=room, full_observation=full)
        print(f"decision in {room}: {decision * 1e3:.2f} ms, {decision / measure.ours:.1%} of an update")
