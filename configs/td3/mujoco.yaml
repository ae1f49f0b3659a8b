# TD3 on MuJoCo with 256x256 networks
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.TD3
  init_args:
    actor:
      class_path: lit_rl.networks.DeterministicActor
      init_args:
        hidden: [256, 256]
    critics:
      class_path: lit_rl.networks.Critics
      init_args:
        hidden: [256, 256]
    actor_learning_rate: 0.001
    critic_learning_rate: 0.001
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: HalfCheetah-v5
    batch_size: 256
    random_steps: 10_000
