# PPO on CartPole: solved in seconds
total_steps: 100_000
model:
  class_path: lit_rl.algorithms.PPO
  init_args:
    discount: 0.98
    gae_lambda: 0.8
    learning_rate: 0.001
    epochs: 10
    minibatch_size: 256
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: CartPole-v1
    num_envs: 8
    rollout_steps: 64
