import signal
from functools import partial

import pytest
import torch

from lit_rl.engine.compilation.cuda_graphs import CudaGraphed
from lit_rl.networks import ActorCritic
from support.commands import RECIPES, assert_same_run, callback, lit_rl, small, summary
from support.training import ALGORITHMS, Watch, fit, small_data

pytestmark = pytest.mark.gpu
ON_GPU = {"accelerator": "cuda", "devices": 1}


def test_each_call_of_a_graph_does_its_work_once_and_keeps_its_own_output():
    total = torch.zeros((), device="cuda")
    graphed = CudaGraphed(lambda step: total.add_(step) * 1, on_failure=pytest.fail)
    outputs = [graphed(torch.tensor(float(step), device="cuda")) for step in range(1, 7)]
    assert [output.item() for output in outputs] == [1, 3, 6, 10, 15, 21]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_captured_run_equals_an_eager_one(name):
    eager, captured = (ALGORITHMS[name](compile=mode) for mode in (False, True))
    for module in (eager, captured):
        fit(module, small_data(name), precision="64-true", **ON_GPU)
    assert any(graphed.inputs is not None for graphed in captured.engine.compiler.compiled.values())
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_a_captured_run_with_convolutions_equals_an_eager_one(name):
    eager, captured = (ALGORITHMS[name](compile=mode) for mode in (False, True))
    kwargs = {"obs": "image", "actions": "continuous" if name == "sac" else "discrete"}
    for module in (eager, captured):
        fit(module, small_data(name, "Match-v0", env_kwargs=kwargs), precision="64-true", **ON_GPU)
    assert any(graphed.inputs is not None for graphed in captured.engine.compiler.compiled.values())
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


def test_a_function_that_cannot_be_captured_goes_on_uncaptured_and_can_still_draw():
    failures = []
    graphed = CudaGraphed(lambda step: step * step.item() + 0 * torch.rand_like(step), failures.append)
    assert [graphed(torch.tensor(float(step), device="cuda")).item() for step in range(5)] == [0, 1, 4, 9, 16]
    assert len(failures) == 1


def test_tf32_is_not_left_behind():
    fit(
        ALGORITHMS["ppo"](),
        small_data("ppo"),
        watch := Watch(lambda *_: torch.get_float32_matmul_precision()),
        **ON_GPU,
    )
    assert (watch.seen[0], torch.get_float32_matmul_precision()) == ("high", "highest")


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_mixed_precision_is_captured(name, precision):
    watch = Watch(lambda algorithm, cycle: torch.nn.utils.parameters_to_vector(algorithm.policy.parameters()))
    data = small_data(name, "Match-v0", env_kwargs={"actions": "discrete" if name == "dqn" else "continuous"})
    fit(ALGORITHMS[name](compile=True), data, watch, precision=precision, **ON_GPU)
    assert watch.seen[-1].isfinite().all()
    assert not torch.equal(watch.seen[0], watch.seen[-1])


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_a_captured_run_on_tensor_envs_equals_an_eager_one(name):
    eager, captured = (ALGORITHMS[name](compile=mode) for mode in (False, True))
    for module in (eager, captured):
        data = small_data(
            name, "Pendulum-v1" if name == "sac" else "CartPole-v1", backend="tensor", num_envs=2
        )
        fit(module, data, precision="64-true", **ON_GPU)
    assert any(graphed.inputs is not None for graphed in captured.engine.compiler.compiled.values())
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_capturing_without_compiling_equals_an_eager_run(name):
    eager, captured = (ALGORITHMS[name](compile=False, cuda_graphs=mode) for mode in (False, True))
    for module in (eager, captured):
        fit(module, small_data(name), precision="64-true", **ON_GPU)
    assert any(graphed.inputs is not None for graphed in captured.engine.compiler.compiled.values())
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("recipe", ["ppo/cartpole", "td3/pendulum", "dqn/cartpole"])
def test_a_captured_run_resumes_exactly(recipe):
    flags = {"trainer__accelerator": "cuda", "compile": True}
    assert lit_rl(small(recipe, "whole", **flags)) == 0
    assert lit_rl(small(recipe, "parts", **flags) + callback("Signal", at=120)) == 128 + signal.SIGTERM
    assert lit_rl(small(recipe, "parts", **flags)) == 0
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("captures", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains_and_resumes(recipe, captures):
    for steps in (120, 240):
        flags = {"trainer__accelerator": "cuda", "model__cuda_graphs": captures}
        assert lit_rl(small(recipe, total_steps=steps, **flags)) == 0
    assert (summary()["device"], summary()["env_steps"]) == ("cuda", 240)


def test_captured_acting_keeps_its_standard_deviation_and_follows_new_weights():
    def sample(algorithm, cycle):
        obs, bias = torch.zeros(1, 2, device="cuda"), algorithm.policy.network.actor.layers[-1].layer.bias
        before = torch.cat([algorithm.explore(obs)[0] for _ in range(1000)])
        bias.data += 5
        return before, torch.cat([algorithm.explore(obs)[0] for _ in range(1000)])

    module, watch = ALGORITHMS["ppo"](network=partial(ActorCritic, hidden=()), compile=True), Watch(sample)
    fit(module, small_data("ppo", total_steps=64), watch, **ON_GPU)
    ((before, after),) = watch.seen
    assert before.std().item() == pytest.approx(1, abs=0.1)
    assert (after - before).mean().item() == pytest.approx(5, abs=0.2)
