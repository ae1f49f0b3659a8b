# PPO on envpool Atari with the Nature network
total_steps: 10_000_000
model:
  class_path: lit_rl.algorithms.PPO
  init_args:
    learning_rate: 0.00025
    epochs: 4
    minibatch_size: 256
    clip: 0.1
    clip_value: true
    entropy_weight: 0.01
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: Breakout-v5
    num_envs: 8
    rollout_steps: 128
    episodic_life: true
    clip_rewards: true
