"""A plain eager TD3 loop around the tests' step-by-step spiking actor. Started by speed.py."""

import copy
import json
import sys

import gymnasium
import numpy as np
import torch
from harness.turns import end_turn
from torch import nn

from lit_rl.functional.losses import saturation_loss
from support.stepwise_spiking import StepwiseActor


def main(config: dict, turn_steps: int, turns: int) -> None:
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    env = gymnasium.make(data["env_id"])
    (inputs,), (actions,) = env.observation_space.shape, env.action_space.shape
    actor = StepwiseActor(inputs, actions, model["actor"]["init_args"]["hidden"])
    critics = nn.ModuleList(
        nn.Sequential(
            nn.Linear(inputs + actions, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)
        )
        for _ in range(2)
    )
    online = nn.ModuleList([actor, critics])
    actor_target, critics_target = targets = copy.deepcopy(online).requires_grad_(False)
    actor_optimizer = torch.optim.Adam(actor.parameters(), model["actor_learning_rate"])
    critic_optimizer = torch.optim.Adam(critics.parameters(), model["critic_learning_rate"])
    replay = torch.zeros(turn_steps * turns, 2 * inputs + actions + 2)
    moments = gymnasium.wrappers.utils.RunningMeanStd(shape=(inputs,))

    def normalise(obs):
        return (
            ((torch.as_tensor(obs) - torch.tensor(moments.mean)) / torch.tensor(moments.var + 1e-7).sqrt())
            .clamp(-3, 3)
            .float()
        )

    def update(batch, number):
        obs, action, reward, next_obs, terminated = batch.split([inputs, actions, 1, inputs, 1], dim=1)
        obs, next_obs = normalise(obs), normalise(next_obs)
        with torch.no_grad():
            noise = (model["target_noise"] * torch.randn_like(action)).clamp(-0.5, 0.5)
            next_input = torch.cat([next_obs, (actor_target(next_obs) + noise).clamp(-1, 1)], dim=1)
            next_value = torch.minimum(*(critic(next_input) for critic in critics_target))
            target = reward + model["discount"] * (1 - terminated) * next_value
        critic_optimizer.zero_grad()
        sum(
            (critic(torch.cat([obs, action], dim=1)) - target).square().mean() for critic in critics
        ).backward()
        critic_optimizer.step()
        if number % model["policy_delay"] == 0:
            actor_optimizer.zero_grad()
            action = actor(obs)
            loss = model["saturation_penalty"] * saturation_loss(action)
            (loss - critics[0](torch.cat([obs, action], dim=1)).mean()).backward(
                inputs=list(actor.parameters())
            )
            actor_optimizer.step()
            for follower, leader in zip(targets.parameters(), online.parameters(), strict=True):
                follower.lerp_(leader.detach(), model["target_rate"])

    obs, _ = env.reset(seed=0)
    for step in range(1, len(replay) + 1):
        with torch.no_grad():
            noise = model["exploration_noise"] * torch.randn(actions)
            action = (actor(normalise(obs)[None])[0] + noise).clamp(-1, 1).numpy()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        replay[step - 1] = torch.from_numpy(np.concatenate([obs, action, [reward], next_obs, [terminated]]))
        obs = env.reset()[0] if terminated or truncated else next_obs
        if step % data["update_every"] == 0:
            moments.update(replay[step - data["update_every"] : step, :inputs].numpy())
            for number in range(data["update_every"] if step > data["learning_starts"] else 0):
                update(replay[torch.randint(step, (data["batch_size"],))], number)
        if step % turn_steps == 0:
            end_turn()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
