total_steps: 200_000
model:
  class_path: a2c.A2C
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: CartPole-v1
    num_envs: 16
    rollout_steps: 16
