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
COLUMNS = ("cubes_half_way", "cubes", "simulation_steps", "collisions")


def score(name: str, env: RobotsEnv, act, epsilon: float = 0.0) -> None:
    random, infos = np.random.default_rng(0), []
    for seed in range(EPISODES):
        env.reset(seed=seed)
        half_way = 0
        for agent in env.agent_iter():
            obs, _, terminated, truncated, info = env.last()
            if info["simulation_steps"] <= env.time_limit / 2:
                half_way = info["cubes"]
            if terminated or truncated:
                env.step(None)
            else:
                env.step(
                    random.integers(env.action_space(agent).n)
                    if random.random() < epsilon
                    else act(obs, agent)
                )
        infos.append([half_way, *(info[column] for column in COLUMNS[1:])])
    print(f"{name:32}", *(f"{mean:17.2f}" for mean in np.mean(infos, axis=0)), flush=True)


def env_of(run: str, time_limit: int) -> RobotsEnv:
    settings = yaml.safe_load(Path(run, "config.yaml").read_text())["data"]["init_args"]["env_kwargs"]
    return RobotsEnv(**settings | {"inactivity": None, "time_limit": time_limit})


def report(time_limit: int, runs: list[str]) -> None:
    torch.set_num_threads(1)
    print(f"{'':32}", *(f"{column:>17}" for column in COLUMNS))
    env = env_of(runs[0], time_limit)
    score("random", env, None, epsilon=1.0)
    score("scripted", env, lambda obs, agent: scripted_action(env))
    for run in runs:
        score(run[-32:], env_of(run, time_limit), lit_rl.load_policy(run).act, EPSILON)


if __name__ == "__main__":
    report(int(float(sys.argv[1])), sys.argv[2:])
