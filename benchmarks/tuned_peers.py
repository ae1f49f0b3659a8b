"""Stable-Baselines3 at RL Baselines3 Zoo's settings for HalfCheetah. Started by time_to_score.py."""

import sys

from scoring import TASK, report
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn


def sac(seed: int) -> tuple:
    agent = SAC("MlpPolicy", make_vec_env(TASK, seed=seed), learning_starts=10_000, seed=seed)
    return agent, lambda obs: obs, 1_000


def ppo(seed: int) -> tuple:
    env = VecNormalize(make_vec_env(TASK, seed=seed), gamma=0.98)
    network = {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU, "net_arch": [256, 256]}
    agent = PPO(
        "MlpPolicy",
        env,
        learning_rate=2.0633e-05,
        n_steps=512,
        batch_size=64,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.92,
        clip_range=0.1,
        ent_coef=0.000401762,
        vf_coef=0.58096,
        max_grad_norm=0.8,
        policy_kwargs=network,
        seed=seed,
    )
    return agent, env.normalize_obs, 8_192


if __name__ == "__main__":
    agent, normalise, period = {"sac": sac, "ppo": ppo}[sys.argv[1]](int(sys.argv[2]))
    while agent.num_timesteps < 1_000_000:
        agent.learn(period, reset_num_timesteps=False)
        report(agent.num_timesteps, lambda obs: agent.predict(normalise(obs), deterministic=True)[0])
