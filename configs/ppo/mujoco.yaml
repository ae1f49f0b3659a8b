# PPO on MuJoCo at the common published settings
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.PPO
  init_args:
    network:
      class_path: lit_rl.networks.ActorCritic
      init_args:
        hidden: [64, 64]
    normalise_obs: true
    normalise_rewards: true
    learning_rate: 0.0003
    epochs: 10
    minibatch_size: 64
    clip: 0.2
    clip_value: true
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 1
    rollout_steps: 2048
