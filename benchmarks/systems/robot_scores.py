"""Trained robots beside random and scripted ones: python -m systems.robot_scores TIME_LIMIT RUN ...

Every policy plays the same rooms, until they are clear or TIME_LIMIT simulation steps have passed.
Cubes are also counted at half of that limit.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import yaml

import lit_rl
from lit_rl.envs.robots import RobotsEnv, scripted_action

EPISODES = 50
EPSILON = 0.01  # as in the paper: a greedy robot that is stuck would stay stuck
COLUMNS = ("cubes", "simulation_steps", "collisions")
INTERVALS = 60


def score(name: str, env: RobotsEnv, act, epsilon: float = 0.0) -> np.ndarray:
    """Prints a row of means, and returns the mean cubes at equal intervals up to the time limit."""
    random, finals = np.random.default_rng(0), []
    moments, cubes = np.linspace(0, env.time_limit, INTERVALS + 1), np.zeros((EPISODES, INTERVALS + 1))
    for seed in range(EPISODES):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            obs, _, terminated, truncated, info = env.last()
            cubes[seed, moments >= info["simulation_steps"]] = info["cubes"]
            if terminated or truncated:
                env.step(None)
            elif random.random() < epsilon:
                env.step(random.integers(env.action_space(agent).n))
            else:
                env.step(act(obs, agent))
        finals.append([cubes[seed, INTERVALS // 2], *(info[column] for column in COLUMNS)])
    print(f"{name:32}", *(f"{mean:17.2f}" for mean in np.mean(finals, axis=0)), flush=True)
    return cubes.mean(axis=0)


def env_of(run: str, time_limit: int) -> RobotsEnv:
    settings = yaml.safe_load(Path(run, "config.yaml").read_text())["data"]["init_args"]["env_kwargs"]
    return RobotsEnv(**settings | {"inactivity": None, "time_limit": time_limit})


def report(time_limit: int, runs: list[str]) -> dict[str, np.ndarray]:
    """Prints the table, and returns each policy's cubes over time."""
    torch.set_num_threads(1)
    print(f"{'':32}", *(f"{column:>17}" for column in ("cubes_half_way", *COLUMNS)))
    env = env_of(runs[0], time_limit)
    curves = {
        "random": score("random", env, None, epsilon=1.0),
        "scripted": score("scripted", env, lambda obs, agent: scripted_action(env)),
    }
    for run in runs:
        curves[run] = score(run[-32:], env_of(run, time_limit), lit_rl.load_policy(run).act, EPSILON)
    return curves


if __name__ == "__main__":
    report(int(float(sys.argv[1])), sys.argv[2:])
