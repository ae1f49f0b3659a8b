# TD3 with a population-coded spiking actor on MuJoCo
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.TD3
  init_args:
    actor:
      class_path: lit_rl.networks.SpikingActor
      init_args:
        hidden: [256, 256]
        encoding: regular
    normalise_obs: true
    obs_clip: 3.0
    saturation_penalty: 0.01
    actor_learning_rate: 0.0001
    critic_learning_rate: 0.001
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: Walker2d-v5
    batch_size: 100
    random_steps: 10_000
    learning_starts: 999  # the first burst falls on step 1,000
    update_every: 50
