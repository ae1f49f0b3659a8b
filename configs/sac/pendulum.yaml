# SAC on Pendulum
total_steps: 14_000
eval_episodes: 100  # a return depends much on the starting angle
model:
  class_path: lit_rl.algorithms.SAC
  init_args:
    actor:
      class_path: lit_rl.networks.SoftActor
      init_args:
        hidden: [128, 128]
    critics:
      class_path: lit_rl.networks.Critics
      init_args:
        hidden: [128, 128]
    discount: 0.98
    actor_learning_rate: 0.001
    critic_learning_rate: 0.001
    target_rate: 0.01
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: Pendulum-v1
    capacity: 100_000
    batch_size: 128
    random_steps: 1_000
