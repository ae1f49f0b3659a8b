# SAC on MuJoCo, tuned on HalfCheetah for wall time: several envs, few updates and small networks
total_steps: 200_000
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
    normalise_obs: true
    discount: 0.98
    actor_learning_rate: 0.002
    critic_learning_rate: 0.002
    target_rate: 0.02
    temperature: 0.2
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 16
    capacity: 200_000
    batch_size: 256
    random_steps: 8_000
    updates_per_step: 0.25
    normaliser_block: 512
    cycle_steps: 2_000
