"""Run by torchrun on two ranks: does all the training for `test_ranks.py` in one launch."""

import os
import shutil
import sys
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from lit_rl.optim import EKFAC, KFAC, Diagonal, HessianFree, NaturalGradient, TENGraD
from support.commands import RECIPES, callback, lit_rl, small
from support.training import ALGORITHMS, fit, small_data

# These differ from another recipe only in their numbers, their task or their curvature.
TWINS = {
    "npg/diagonal",  # UPDATES has every curvature
    "npg/kfac",
    "npg/original",
    "ppo/cartpole",
    "ppo/mujoco_fast",
    "sac/mujoco_fast",
    "sac/pendulum",
    "td3/mujoco",
    "td3/spiking_pendulum",
    "dqn/robots_four",
    "dqn/robots_rescue",
}
RUNS = {recipe.replace("/", "-"): (recipe, {}) for recipe in RECIPES if recipe not in TWINS}
if shutil.which("g++"):
    RUNS["compiled"] = ("dqn/cartpole", {"compile": True, "model__target_period": 1000})
TENSORS = {"data__env_id": "CartPole-v1", "data__env_kwargs": None, "data__backend": "tensor"}
RUNS |= {
    f"tensor-{name}": (f"{name}/cartpole", TENSORS | {"model__normalise_obs": True})
    for name in ("ppo", "dqn")
}
RUNS["shared_envs"] = ("sac/apex_cartpole", {"data__share_envs": True})
EXAMPLES = Path(__file__).parents[2] / "examples"
RUNS["example"] = ("ppo/cartpole", {"config": EXAMPLES / "a2c.yaml"})
UPDATES = {name: (name, {}) for name in ("td3", "spiking", "sac", "dqn")}
UPDATES["ppo"] = ("ppo", {"minibatch_size": 999, "normalise_rewards": True})
for curvature in (HessianFree, Diagonal, KFAC, EKFAC, TENGraD):
    optimizer = partial(NaturalGradient, curvature=curvature(subsample=1.0), fisher="empirical")
    UPDATES[curvature.__name__] = (
        "npg",
        {"policy_optimizer": optimizer, "critic_optimizer": optimizer, "critic_epochs": 1},
    )


@contextmanager
def constant_noise():
    """So that a row's noise does not depend on which rank holds it."""
    with (
        mock.patch("torch.randn_like", lambda like: torch.full_like(like, 0.3)),
        mock.patch(
            "torch.distributions.normal._standard_normal",
            lambda shape, dtype, device: torch.full(shape, 0.3, dtype=dtype),
        ),
    ):
        yield


def first_update(case, replace=lambda module, batch: batch, **trainer):
    """The state before, the batch, and the state after a run's first call of `learn`."""
    name, settings = UPDATES[case]
    module, seen = ALGORITHMS[name](**settings), []
    learn = module.learn

    def learn_once(batch):
        if not seen:
            batch = replace(module, batch)
            seen.extend([deepcopy(module.state_dict()), batch])
            with constant_noise():
                list(learn(batch))
            seen.append(deepcopy(module.state_dict()))
        return {}

    module.learn = learn_once
    data = small_data(
        name,
        "Match-v0",
        env_kwargs={"actions": "discrete" if name == "dqn" else "continuous"},
        total_steps=128,
    )
    fit(module, data, precision="64-true", **trainer)
    return seen


def main(rank):
    sys.path.append(str(EXAMPLES))
    for case in UPDATES:
        # Different seeds, so that the ranks start alike only through the broadcast.
        torch.save(first_update(case, devices=2, strategy="ddp", seed=rank), f"{case}-{rank}.pt")
    with mock.patch("torch.distributed.destroy_process_group"):
        for name, (recipe, flags) in RUNS.items():
            arguments = partial(small, recipe, total_steps=320, eval_every=200, **flags)
            lit_rl(arguments(f"{name}/whole") + callback("SaveEachRank"))
            lit_rl(arguments(f"{name}/parts") + callback("Signal", at=160, rank=1))
            lit_rl(arguments(f"{name}/parts"))
        faulty = {"fail": "die", "at": 35} if rank == 1 else {}
        env = {"data__env_id": "support.envs:Numbered-v0", "data__env_kwargs": faulty, "data__num_envs": 1}
        print("exit code", lit_rl(small("sac/apex_cartpole", "dead_actor", eval_episodes=0, **env)))
        free = small("sac/apex_cartpole", "free_actors", data__actors__free=True, data__share_envs=True)
        free += ["--eval_episodes=1", "--eval_every=100"]  # which only one rank plays
        lit_rl(free + callback("SaveEachRank"))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(os.environ["RANK"]))
