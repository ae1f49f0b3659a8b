# Double DQN on envpool Atari with a 1M-step replay (7.5 GB)
total_steps: 10_000_000
model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    learning_rate: 0.0001
    adam_epsilon: 0.00015
    target_period: 250
    epsilon_end: 0.01
    epsilon_fraction: 0.1
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: Breakout-v5
    num_envs: 4
    episodic_life: true
    clip_rewards: true
    capacity: 1_000_000
    batch_size: 32
    random_steps: 80_000
    update_every: 4
    updates_per_step: 0.25
