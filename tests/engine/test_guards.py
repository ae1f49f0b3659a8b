"""A compiled run equals the eager one, or runs eagerly and says why, whatever the user's Python does."""

import enum
import functools
import itertools
import logging
import math
import operator
import os
import random
import time
from collections import deque
from collections.abc import Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback
from torch import nn

from lit_rl.algorithms import DQN, PPO
from lit_rl.callbacks import Checkpoints
from lit_rl.engine import accelerated
from lit_rl.functional.returns import chosen
from lit_rl.functional.schedules import linear_schedule
from support.commands import assert_identical
from support.graphs import compiled_names, interpreted, notices
from support.training import ALGORITHMS, Watch, fit, small_data

pytestmark = pytest.mark.compiles
GLOBAL_GAIN = 1.0
TABLE = {"gains": [1.0, 1.0]}


class Settings:
    gain = 1.0


@dataclass(slots=True)
class Slotted:
    gain: float = 1.0


def gain_of(holder):
    return holder.inner.gain


def closure():
    gain = 1.0

    def change(value):
        nonlocal gain
        gain = value

    return lambda: gain, change


class Busy(nn.Module):
    """Reads Python state of many kinds."""

    shared = 1.0

    def __init__(self, spec):
        super().__init__()
        self.first, self.activation, self.last = nn.Linear(2, 8), nn.LeakyReLU(), nn.Linear(8, 3)
        self.public = self._private = self.gain_1 = 1.0
        self.items, self.mapping, self.array = [1.0], {"a": {"b": 1.0}}, np.ones(2)
        self.scalar, self.flag, self.repeats, self.flags = np.float32(1), False, 1, {"a"}
        self.nested, self.slotted, self.tensor = SimpleNamespace(gain=1.0), Slotted(), torch.ones(())
        self.read_closure, self.set_closure = closure()
        self.register_buffer("level", torch.ones(()))

    def forward(self, obs):
        gain = self.public * self._private * self.shared * GLOBAL_GAIN * Settings.gain * self.read_closure()
        gain = gain * self.mapping["a"]["b"] * TABLE["gains"][1] * self.slotted.gain * self.scalar
        for item in self.items:
            gain = gain * item
        gain = gain * gain_of(SimpleNamespace(inner=self.nested)) * self.extra() * getattr(self, "late", 1.0)
        gain = gain * float(os.environ.get("BUSY_GAIN", 1)) * float(self.array.mean()) * len(self.flags)
        features = self.first(obs - 100) * gain * self.tensor * self.level.item()
        for _ in range(self.repeats):
            features = self.activation(features)
        return self.last(-features if self.flag else features)

    def extra(self):
        return 1.0


def assign(owner, name):
    return lambda network, algorithm, value: setattr(owner(network, algorithm), name, value)


def own(name):
    return assign(lambda network, _: network, name)


CHANGES = {
    "public": own("public"),
    "private": own("_private"),
    "new attribute": own("late"),
    "class attribute": assign(lambda *_: Busy, "shared"),
    "another class's": assign(lambda *_: Settings, "gain"),
    "nested object": assign(lambda network, _: network.nested, "gain"),
    "slot": assign(lambda network, _: network.slotted, "gain"),
    "torch's layer": assign(lambda network, _: network.activation, "negative_slope"),
    "setting": assign(lambda _, algorithm: algorithm, "huber_threshold"),
    "global": lambda network, algorithm, value: globals().update(GLOBAL_GAIN=value),
    "global's item": lambda network, algorithm, value: TABLE["gains"].__setitem__(1, value),
    "environment": lambda network, algorithm, value: os.environ.update(BUSY_GAIN=str(value)),
    "list item": lambda network, algorithm, value: network.items.__setitem__(0, value),
    "list length": lambda network, algorithm, value: network.items.append(value),
    "dict item": lambda network, algorithm, value: network.mapping["a"].update(b=value),
    "set": lambda network, algorithm, value: network.flags.add(value),
    "array": lambda network, algorithm, value: network.array.fill(value),
    "NumPy scalar": lambda network, algorithm, value: setattr(network, "scalar", np.float32(value)),
    "closure": lambda network, algorithm, value: network.set_closure(value),
    "branch": lambda network, algorithm, value: setattr(network, "flag", not network.flag),
    "loop": lambda network, algorithm, value: setattr(network, "repeats", network.repeats + 1),
    "method": lambda network, algorithm, value: setattr(network, "extra", lambda: value),
    "submodule": lambda network, algorithm, value: setattr(network, "activation", nn.ELU(value)),
    "tensor": lambda network, algorithm, value: setattr(network, "tensor", torch.tensor(value)),
    "buffer read as a number": lambda network, algorithm, value: network.level.fill_(value),
    "weight's data": lambda network, algorithm, value: setattr(
        network.last.bias, "data", network.last.bias * value
    ),
    "frozen": lambda network, algorithm, value: network.first.requires_grad_(
        not network.first.bias.requires_grad
    ),
    "forward hook": lambda network, algorithm, value: network.first.register_forward_hook(
        lambda layer, inputs, output: output * value
    ),
    "tensor hook": lambda network, algorithm, value: network.last.weight.register_hook(
        lambda grad: grad + value
    ),
    "optimizer hook": lambda network, algorithm, value: algorithm.optimizer.register_step_pre_hook(
        lambda *_: network.last.bias.grad.add_(value) is None or None
    ),
    "rate": lambda network, algorithm, value: algorithm.optimizer.param_groups[0].update(lr=value / 100),
    "betas": lambda network, algorithm, value: algorithm.optimizer.param_groups[0].update(
        betas=(value / 2, 0.9)
    ),
}


class Meddling(DQN):
    """Makes changes just before chosen updates, which is in mid-cycle."""

    plan = ()

    def learn(self, batch):
        for update, kind, value in self.plan:
            if update == self.clock.updates:
                CHANGES[kind](self.policy.network, self, value)
        return super().learn(batch)


def run(module, *callbacks, name="dqn", **trainer):
    watch = Watch()
    with (
        interpreted(),
        mock.patch.dict(globals(), GLOBAL_GAIN=1.0, TABLE={"gains": [1.0, 1.0]}),
        mock.patch.dict(os.environ),
        mock.patch.object(Busy, "shared", 1.0),
        mock.patch.object(Settings, "gain", 1.0),
    ):
        data = small_data(name, **{"total_steps": 80, "batch_size": 8} if name == "dqn" else {})
        fit(module, data, *callbacks, watch, **{"precision": "64-true"} | trainer)
    return [{key: value for key, value in row.items() if key.startswith("train/")} for row in watch.seen]


def both(make, *callbacks, caplog, **settings):
    """The compiled module, once its run has proved equal to the eager one; and the notices that it gave."""
    eager_rows = run(eager := make(compile=False), *callbacks, **settings)
    caplog.clear()
    rows = run(compiled := make(compile=True), *callbacks, **settings)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=1e-6, atol=1e-7)
    assert rows == [pytest.approx(row, rel=1e-5, abs=1e-6) for row in eager_rows]
    said = notices(caplog)
    assert len(said) == (0 if compiled_names(compiled) else 1), said
    return SimpleNamespace(
        compiled=compiled, eager=eager, names=compiled_names(compiled), notice="".join(said)
    )


def meddling(plan, compile):
    module = Meddling(Busy, learning_rate=0.01, target_period=7, compile=compile)
    module.plan = plan
    return module


@functools.cache
def untouched_weight():
    run(untouched := meddling([], compile=False))
    return untouched.policy.network.first.weight


@pytest.mark.parametrize("kind", CHANGES)
def test_one_change_in_mid_cycle_reaches_the_graph_and_the_run_stays_compiled(kind, caplog):
    result = both(partial(meddling, [(9, kind, 0.5)]), caplog=caplog)
    assert result.names == {"act", "update"}
    assert not torch.equal(untouched_weight(), result.eager.policy.network.first.weight)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(0, 35), st.sampled_from(list(CHANGES)), st.floats(0.5, 1.5)),
        min_size=2,
        max_size=8,
    )
)
def test_any_changes_at_any_moments_give_the_eager_run(caplog, plan):
    result = both(partial(meddling, plan), caplog=caplog)
    assert result.names or result.notice.startswith("Running eagerly: `")


class MeddleBetweenCycles(Callback):
    def __init__(self, kind):
        self.kind = kind

    def on_train_batch_start(self, trainer, algorithm, cycle, index):
        if index == 3:
            CHANGES[self.kind](algorithm.policy.network, algorithm, 0.5)


@pytest.mark.parametrize("kind", ["public", "global", "branch", "submodule", "rate"])
def test_a_change_reaches_both_branches_of_a_whole_burst(kind, caplog):
    make = partial(DQN, Busy, learning_rate=0.01, target_period=3)
    result = both(make, MeddleBetweenCycles(kind), caplog=caplog)
    assert result.names == {"act", "learn"}
    assert len(result.compiled.engine.compiler.compiled) == 3


def test_plain_python_in_the_place_of_an_accelerated_method_still_runs_for_each_update(caplog):
    class Logging(DQN):
        def update(self, batch):
            metrics = super().update(batch)
            self.losses = [*getattr(self, "losses", []), metrics["loss"].item()]
            return metrics

    result = both(partial(Logging, Busy), caplog=caplog)
    assert result.names == {"act", "DQN.update"}
    assert result.compiled.losses == pytest.approx(result.eager.losses) and len(result.eager.losses) == 40


@pytest.mark.parametrize(
    "kind", ["public", "private", "global", "dict item", "NumPy scalar", "setting", "rate"]
)
def test_a_number_that_changes_with_every_update_stays_compiled(kind, caplog):
    plan = [(update, kind, 1 - update / 80) for update in range(40)]
    assert both(partial(meddling, plan), caplog=caplog).names == {"act", "update"}


@pytest.mark.torch_internals
def test_what_keeps_changing_and_is_no_number_is_named(caplog):
    plan = [(update, "branch", 0) for update in range(0, 40, 6)]
    notice = both(partial(meddling, plan), caplog=caplog).notice
    assert notice.endswith("reads Meddling.policy.network.flag, which keeps changing.")


def counting(self, features):
    self.calls += 1
    return features * (1 + 1 / self.calls)


def stashing(self, features):
    self.last_features = features.detach()
    return features


def printing(self, features):
    print("a step")
    return features


def computed_name(self, features):
    setattr(self, f"gain_{1}", 0.99 * getattr(self, f"gain_{1}"))
    return features * vars(self)[f"gain_{1}"]


EFFECTS = {
    "changes Effects.policy.network.calls": counting,
    "changes Effects.policy.network.last_features": stashing,
    "changes Effects.policy.network.gain_1": computed_name,
    "the length of Effects.policy.network.seen": lambda self, x: self.seen.append(len(x)) or x,
    "Effects.policy.network.recent[": lambda self, x: self.recent.append(x.sum().detach()) or x,
    "random.random": lambda self, x: x * random.random(),
    "np.random.rand": lambda self, x: x * np.random.rand(),
    "network.generator": lambda self, x: x * self.generator.random(),
    "network.torch_generator": lambda self, x: x * torch.rand((), generator=self.torch_generator),
    "network.counter": lambda self, x: x * (1 + 1 / next(self.counter)),
    "time.time": lambda self, x: x * (time.time() > 0),
    "print": printing,
    "torch.manual_seed": lambda self, x: torch.manual_seed(3) and x,
    "reads a tensor's value": lambda self, x: x * float(self.level),
}


class Effective(nn.Module):
    def __init__(self, spec, effect):
        super().__init__()
        self.effect, self.first, self.last = effect, nn.Linear(2, 8), nn.Linear(8, 3)
        self.calls, self.gain_1, self.seen, self.recent = 0, 1.0, [], deque(maxlen=1)
        self.generator, self.torch_generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        self.counter, self.level = itertools.count(1), torch.ones(())

    def __deepcopy__(self, memo):
        return nn.Sequential(nn.Linear(2, 3))

    def forward(self, obs):
        return self.last(EFFECTS[self.effect](self, self.first(obs - 100)))


class Effects(DQN):
    def learn(self, batch):
        return self.update(batch)  # with a target that never moves


@pytest.mark.parametrize("effect", EFFECTS)
def test_side_effects_and_hidden_state_run_eagerly_and_are_named(effect, caplog, capsys):
    result = both(partial(Effects, partial(Effective, effect=effect)), caplog=caplog)
    assert effect in result.notice
    compiled, eager = result.compiled.policy.network, result.eager.policy.network
    assert (compiled.calls, compiled.seen) == (eager.calls, eager.seen)
    assert capsys.readouterr().out.count("a step") == (2 * 120 if effect == "print" else 0)


SCHEDULES = {
    "linear": lambda clock: 1 - clock.progress,
    "ours": lambda clock: linear_schedule(1.0, 0.1, 1.2 * clock.progress),
    "floored": lambda clock: max(0.3, 1 - clock.progress),
    "cosine": lambda clock: 0.5 * (1 + math.cos(math.pi * clock.progress)),
    "by updates": lambda clock: 0.97**clock.updates,
    "by env steps": lambda clock: min(1.0, 50 / clock.env_steps),
}


class Scheduled(DQN):
    schedule = None

    @accelerated
    def update(self, batch):
        weight = self.schedule(self.clock)
        loss = (weight * chosen(self.policy(batch.obs), batch.action) - batch.reward).square().mean()
        self.engine.minimize(loss, self.optimizer)
        return {"loss": loss, "weight": torch.as_tensor(weight)}


def scheduled(schedule, compile):
    module = Scheduled(compile=compile, network=ALGORITHMS["dqn"].keywords["network"])
    module.schedule = schedule
    return module


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.torch_internals
def test_a_schedule_on_the_clock_stays_compiled(name, caplog):
    result = both(partial(scheduled, SCHEDULES[name]), caplog=caplog)
    assert "learn" in result.names
    assert all(routine.recompilations == 0 for routine in result.compiled.engine.compiler.routines.values())


def test_a_branch_on_the_clock_runs_eagerly(caplog):
    notice = both(partial(scheduled, lambda clock: 0.5 if clock.updates % 2 else 1.0), caplog=caplog).notice
    assert (
        notice == "Running eagerly: `learn` could not be compiled with Scheduled.clock.updates as a tensor."
    )


OPTIMIZERS = [
    "SGD",
    "RMSprop",
    "AdamW",
    "Adagrad",
    "Adadelta",
    "Adamax",
    "NAdam",
    "RAdam",
    "ASGD",
    "Rprop",
    "Adafactor",
]


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.torch_internals
def test_any_torch_optimizers_annealed_rate_stays_compiled(name, caplog):
    kind = (
        partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1)
        if name == "SGD"
        else getattr(torch.optim, name)
    )
    make = partial(ALGORITHMS["dqn"], optimizer=kind, learning_rate=0.001, anneal_learning_rate=True)
    result = both(make, caplog=caplog)
    assert result.names == {"act", "learn"}
    assert float(result.compiled.optimizer.param_groups[0]["lr"]) == pytest.approx(0.001 / 4)


def test_tracing_leaves_counters_in_tensors_alone(caplog):
    class Counting(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.layers = nn.Sequential(nn.BatchNorm1d(2, momentum=0.1), nn.Linear(2, 3))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, obs):
            self.calls += 1
            return self.layers(obs) / (self.calls * 2).item()

    assert both(partial(DQN, Counting), caplog=caplog).names == {"act", "learn"}


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features):
        return features.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


@functools.cache
def width_of(name):
    return len(name)


@contextmanager
def section():
    yield


class Mode(enum.Enum):
    WIDE = 2


EVERYDAY = {
    "attention": (
        lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0.1, batch_first=True),
        lambda part, x: part(x[:, None])[:, 0],
    ),
    "recurrent cell": (lambda: nn.GRUCell(8, 8), lambda part, x: part(x)),
    "spectral norm": (
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
        lambda part, x: part(x),
    ),
    "modules by name": (
        lambda: nn.ModuleDict({"a": nn.LayerNorm(8)}),
        lambda part, x: sum(part[key](x) for key in part),
    ),
    "a layer made on the spot": (nn.Identity, lambda part, x: nn.LeakyReLU(0.3)(x)),
    "own gradient": (nn.Identity, lambda part, x: Doubling.apply(x)),
    "maths": (
        nn.Identity,
        lambda part, x: x * np.sqrt(2) / math.sqrt(x.shape[-1]) * float(np.prod(x.shape[1:])),
    ),
    "standard library": (
        nn.Identity,
        lambda part, x: (
            functools.reduce(operator.add, [x] * width_of("ab"))
            * Mode.WIDE.value
            * (not isinstance(x, Mapping))
        ),
    ),
    "context": (nn.Identity, lambda part, x: section()(torch.no_grad()(lambda: x.mean()))() + x),
    "distribution": (
        nn.Identity,
        lambda part, x: x + torch.distributions.Categorical(logits=x).entropy()[:, None],
    ),
    "new tensors": (nn.Identity, lambda part, x: x * torch.tensor([2.0], device=x.device) + torch.arange(8)),
}


class Everyday(nn.Module):
    def __init__(self, spec, idiom):
        super().__init__()
        self.idiom, self.first, self.part, self.last = (
            idiom,
            nn.Linear(2, 8),
            EVERYDAY[idiom][0](),
            nn.Linear(8, 3),
        )

    def forward(self, obs):
        return self.last(EVERYDAY[self.idiom][1](self.part, self.first(obs - 100)))


@pytest.mark.parametrize("idiom", EVERYDAY)
def test_everyday_code_stays_compiled(idiom, caplog):
    assert both(partial(DQN, partial(Everyday, idiom=idiom)), caplog=caplog).names == {"act", "learn"}


def test_a_layer_that_is_compiled_already_runs_eagerly(caplog, monkeypatch):
    wrap = partial(torch.compile, backend="eager")
    monkeypatch.setitem(EVERYDAY, "wrapped", (lambda: wrap(nn.Dropout(0.5)), lambda part, x: part(x)))
    result = both(partial(DQN, partial(Everyday, idiom="wrapped")), caplog=caplog)
    assert "policy.network.part" in result.notice


def test_the_modules_own_properties_stay_compiled(caplog):
    def make(compile):
        module = scheduled(
            lambda clock: module.hparams.get("discount", 0.5) * (module.device.type == "cpu"), compile
        )
        return module

    assert "learn" in both(make, caplog=caplog).names


class Doubled(PPO):
    @accelerated
    def update(self, batch):
        return super().update(batch._replace(advantage=2 * batch.advantage))


def test_an_accelerated_method_may_call_the_one_that_it_overrides(caplog):
    assert "update" in both(partial(Doubled, epochs=2), caplog=caplog, name="ppo").names


class Entropy(Callback):
    def on_train_batch_start(self, trainer, algorithm, *_):
        algorithm.huber_threshold = 1.01 - algorithm.clock.progress


def test_a_run_with_users_code_and_a_changing_number_resumes_bit_for_bit():
    def train(*callbacks, **settings):
        module, data = DQN(Busy, compile=True), small_data("dqn", total_steps=200)
        with interpreted():
            return module, fit(module, data, Entropy(), *callbacks, **settings)

    whole, _ = train()
    train(Checkpoints("saved"), max_steps=7, enable_checkpointing=True)
    resumed, _ = train(ckpt_path="saved/last.ckpt")
    assert compiled_names(resumed) == {"act", "learn"}
    assert_identical(resumed.state_dict(), whole.state_dict())


def test_logging_from_an_accelerated_method_is_not_lost(caplog):
    log = logging.getLogger("user")
    result = both(partial(scheduled, lambda clock: log.warning("an update") or 1.0), caplog=caplog)
    assert not result.names
    assert sum(record.name == "user" for record in caplog.records) == 40
