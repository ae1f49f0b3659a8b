from contextlib import nullcontext
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins.precision import MixedPrecision
from torch import nn

from lit_rl.datamodules import Prioritised
from lit_rl.engine.compilation import routines
from lit_rl.engine.compilation.tracing import compile_trace, trace
from lit_rl.errors import RunError, SetupError
from lit_rl.networks import QNetwork
from lit_rl.tuning import matmuls
from support.graphs import compiled_names, interpreted, notices
from support.training import ALGORITHMS, Watch, fit, small_data

pytestmark = pytest.mark.compiles
ROUTINES = {
    "ppo": {"act", "take_rollout", "observe", "prepare", "update"},
    "npg": {"act", "take_rollout", "observe", "descend_critic"},
    **{name: {"act", "observe", "learn"} for name in ("td3", "spiking", "sac", "dqn")},
}


def compile_whole(function, inputs, threads):
    return compile_trace(trace(function, inputs), inputs, threads)


def train(name, compile, *callbacks, model=None, data=None, **trainer):
    one_graph = {"target_period": 1000} if name == "dqn" else {}  # TD3 shows a branch compiled
    module, watch = ALGORITHMS[name](compile=compile, **one_graph | (model or {})), Watch()
    fit(module, small_data(name, **data or {}), *callbacks, watch, **trainer)
    losses = [{key: value for key, value in row.items() if key.startswith("train/")} for row in watch.seen]
    return module, losses


def assert_compiled_equals_eager(name, *callbacks, tolerance=1e-9, **settings):
    (eager, eager_rows), (compiled, rows) = (
        train(name, mode, *callbacks, **settings) for mode in (False, True)
    )
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=tolerance, atol=tolerance)
    assert rows == [pytest.approx(row, rel=100 * tolerance, abs=100 * tolerance) for row in eager_rows]
    assert not compiled_names(eager)
    return compiled


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_compiled_run_equals_an_eager_one(name):
    data = {} if name in ("ppo", "npg") else {"normaliser_block": 20}
    data |= {"prioritised": Prioritised(), "n_step": 3} if name in ("sac", "dqn") else {}
    model = {"normalise_obs": True} | ({"policy_delay": 1} if name == "spiking" else {})
    # DQN's graphs are really compiled with tensor envs, and all of NPG's kinds are PPO's too.
    with interpreted() if name in ("dqn", "npg") else nullcontext():
        compiled = assert_compiled_equals_eager(name, precision="64-true", model=model, data=data)
    assert compiled_names(compiled) == ROUTINES[name]
    assert {parameter.dtype for parameter in compiled.parameters()} == {torch.float64}


@pytest.mark.torch_internals
def test_draws_of_any_kind_keep_their_order_wherever_they_are_used():
    def draw(values):
        first, second = torch.randn_like(values), torch.rand(values.shape)
        third, picks = torch.randint(9, values.shape), torch.multinomial(values.exp(), 2)
        last = torch.empty_like(values).normal_()
        return (last @ last + third).sum() + picks.sum(), second @ values, first + values

    compiled, results = compile_whole(draw, [values := torch.eye(4)], threads=1), []
    for function in (draw, compiled):
        torch.manual_seed(0)
        results.append(function(values))
    torch.testing.assert_close(*results)


def test_a_compiled_convolutional_update_equals_an_eager_one_in_float32():
    data = {"env_id": "Match-v0", "env_kwargs": {"obs": "image", "actions": "multi"}, "total_steps": 128}
    model = {
        "epochs": 1,
        "learning_rate": 1e-5,
        "adam_epsilon": 1e-3,
        "clip_value": True,
        "entropy_weight": 0.01,
    }
    assert "update" in compiled_names(
        assert_compiled_equals_eager("ppo", model=model, data=data, tolerance=1e-5)
    )


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_spelt_out_adam_step_equals_torchs(kind):
    def descend(compile):
        weight = torch.linspace(-1, 1, 40, dtype=torch.float64).requires_grad_()
        optimizer = kind([weight], torch.tensor(0.125), weight_decay=0.25, fused=True)

        def step(target):
            (weight.grad,) = torch.autograd.grad((weight - target).pow(4).sum(), weight)
            optimizer.step()
            weight.grad = None
            return weight.sum()

        step(target := torch.ones(40, dtype=torch.float64))
        step = compile_whole(step, [target], threads=1) if compile else step
        return [step(target * number).item() for number in range(4)]

    assert descend(True) == pytest.approx(descend(False), rel=1e-9)


class Meddle(Callback):
    def on_train_batch_start(self, trainer, algorithm, batch, batch_idx):
        algorithm.optimizer.param_groups[0]["lr"] = 0.01 / (1 + batch_idx)
        if batch_idx == 4:
            algorithm.huber_threshold = 0.01


def test_a_callbacks_changes_reach_the_compiled_update():
    with interpreted():
        compiled = assert_compiled_equals_eager(
            "dqn", Meddle(), precision="64-true", data={"random_steps": 100, "learning_starts": 40}
        )
    assert compiled_names(compiled) == {"learn"}


def test_a_network_with_hooks_runs_eagerly_so_that_they_are_called(caplog):
    calls = []

    class Hook(Callback):
        def on_fit_start(self, trainer, algorithm):
            algorithm.network_target.register_forward_hook(lambda *_: calls.append(1))

    train("dqn", True, Hook())
    assert len(calls) == 60
    assert "`learn` changes the length of calls in" in caplog.text


class Branching(QNetwork):
    def forward(self, obs):
        return super().forward(obs if obs.sum() > 0 else -obs)


def test_what_cannot_be_compiled_is_an_error_when_forced_and_one_line_under_auto(monkeypatch, caplog):
    model = {"network": partial(Branching, hidden=(4,))}
    with pytest.raises(RunError, match="`act` could not be compiled"):
        train("dqn", True, model=model)
    monkeypatch.setattr(routines, "UPDATES_TO_REPAY", 20)
    module, _ = train("dqn", "auto", model=model)
    assert module.clock.finished
    assert len(notices(caplog)) == 1
    assert notices(caplog)[0].startswith("Running eagerly: `learn` could not be compiled")


def test_auto_says_in_one_line_that_a_short_budget_runs_eagerly(caplog):
    module, _ = train("dqn", "auto")
    assert not compiled_names(module)
    assert notices(caplog) == ["Updates run eagerly: too few are left to repay compiling them."]


def test_without_a_compiler_auto_runs_and_true_is_refused(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert train("dqn", "auto")[0].clock.finished
    assert notices(caplog) == ["Running eagerly: no C++ compiler was found."]
    with pytest.raises(SetupError, match="no-such-compiler"):
        train("dqn", True)


def float16(scale):
    """Lightning swaps `16-mixed` for bfloat16 on a CPU unless it is given the plugin itself."""
    return [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))]


@pytest.mark.parametrize(("name", "compile"), [*((name, False) for name in ALGORITHMS), ("dqn", True)])
def test_float16_skips_overflowing_steps_and_then_learns(name, compile):
    data = {"env_id": "Match-v0", "env_kwargs": {"actions": "discrete" if name == "dqn" else "continuous"}}
    module, _ = train(name, compile, data=data, plugins=float16(2.0**22))
    optimizer = module.trainer.optimizers[-1 if name != "sac" else 1]
    steps = next(iter(optimizer.state.values()))["step"]
    assert 0 < steps < (12 if name == "npg" else module.clock.updates)
    assert module.engine.scaler.get_scale() < 2.0**22
    assert all(parameter.isfinite().all() for parameter in module.parameters())
    assert bool(compiled_names(module)) == compile


def test_bf16_lowers_hidden_layers_when_acting_and_learning_alike():
    seen = set()

    class Probe(nn.ReLU):
        def forward(self, features):
            seen.add((len(features), features.dtype))
            return super().forward(features)

    train(
        "dqn",
        False,
        model={"network": partial(QNetwork, hidden=(4,), activation=Probe)},
        precision="bf16-mixed",
    )
    assert seen == {(1, torch.bfloat16), (32, torch.bfloat16)}


def test_weights_in_half_precision_are_refused():
    with pytest.raises(SetupError, match="precision must be one of"):
        train("dqn", False, precision="bf16-true")


def test_large_matmuls_keep_float32_precision_and_leave_no_setting_behind():
    left, right = torch.randn(2, 2, 300, 300)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with matmuls.large_matmuls():
        matmul = left @ right
    assert (matmul - left.double() @ right.double()).abs().max() < 1e-3  # bfloat16 would be off by 0.2
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_compiled_tanh_and_thin_matmuls_keep_float32_precision():
    def layer(values, weight):
        return (values @ weight).tanh()

    values, weight = torch.linspace(-20, 20, 64 * 3).view(64, 3), torch.linspace(-1, 1, 3 * 40).view(3, 40)
    compiled = compile_whole(layer, [values, weight], threads=1)(values, weight)
    assert (compiled - layer(values.double(), weight.double())).abs().max() < 5e-6
    values = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([1e-20, torch.inf, torch.nan])])
    compiled = compile_whole(torch.tanh, [values], threads=1)(values)
    torch.testing.assert_close(compiled.double(), values.double().tanh(), rtol=6e-7, atol=0, equal_nan=True)


def test_costly_functions_of_short_rows_keep_each_value_in_its_place():
    def functions(values):
        return values.mT.exp(), values[::2, 1:].atanh()

    values = torch.linspace(-0.99, 0.99, 40 * 5 * 7).view(40, 5, 7)
    torch.testing.assert_close(compile_whole(functions, [values], threads=1)(values), functions(values))


@pytest.mark.torch_internals
def test_thin_and_split_matmuls_and_their_gradients_are_exact():
    def gradients(rows, first, second):
        first, second = first.detach().requires_grad_(), second.detach().requires_grad_()
        hidden = torch.nn.functional.linear(rows, first, first[:, 0])
        output = torch.nn.functional.linear(hidden @ first.new_ones(24, 24).tril(), second)
        return output.detach(), *torch.autograd.grad((output * rows[:, :2]).sum(), (first, second))

    # Small whole numbers, whose sums are exact in any order.
    given = [torch.randint(-2, 3, shape).float() for shape in ((512, 3), (24, 3), (2, 24))]
    torch.testing.assert_close(
        compile_whole(gradients, given, threads=2)(*given), gradients(*given), rtol=0, atol=0
    )


def test_a_second_run_takes_its_graphs_from_the_cache(monkeypatch):
    first, _ = train("dqn", True)
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.run", lambda *_: pytest.fail("compiled again"))
    second, _ = train("dqn", True)
    assert compiled_names(second) == compiled_names(first) == {"act", "learn"}


def test_auto_compiles_a_further_graph_for_fewer_calls_than_a_first(monkeypatch):
    monkeypatch.setattr(routines, "OTHER_CALLS_TO_REPAY", 300)  # more than this run's actions
    assert not compiled_names(train("dqn", "auto")[0])
    monkeypatch.setattr(routines, "UPDATES_TO_REPAY", 20)
    monkeypatch.setattr(routines, "FURTHER_GRAPH", 0.05)
    assert compiled_names(train("dqn", "auto")[0]) == {"act", "learn"}


def test_only_large_work_wakes_further_threads():
    threads = {}

    class Probe(nn.ReLU):
        def forward(self, features):
            threads[len(features)] = torch.get_num_threads()
            return super().forward(features)

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        module, _ = train(
            "dqn", False, model={"network": partial(QNetwork, hidden=(300, 300), activation=Probe)}
        )
    finally:
        torch.set_num_threads(before)
    assert threads == {1: 1, 32: min(2, module.resources.cores)}


@pytest.mark.parametrize(
    ("rows", "learns", "woken"), [(256, True, True), (256, False, False), (2048, False, True)]
)
def test_acting_must_be_far_larger_than_an_update_to_wake_threads(rows, learns, woken):
    known = routines.Routines(nn.Linear(256, 256), forced=False, may_generate=False)
    key = routines.Key("routine", (), (("torch.float32", (rows, 256)),))
    known[key].learns = learns
    assert known.uses_threads(key) == woken
