# Four rescue robots in a small room, who must not go for the same cubes
total_steps: 140_000
eval_every: 35_000
model:
  class_path: lit_rl.algorithms.Team
  init_args:
    algorithm:
      class_path: lit_rl.algorithms.DQN
      init_args:
        network:
          class_path: lit_rl.networks.SmallQMap
        discount: 0.35
        learning_rate: 0.001
        anneal_learning_rate: true
        target_period: 100
        max_grad_norm: 100.0
        epsilon_end: 0.02
        epsilon_fraction: 0.08
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.robots.RobotsEnv
    env_kwargs:
      team: {rescue: 4}
      room: small_empty
      map_size: 32
      pixels_per_metre: 48
      full_observation: true
      intention: ramp
      inactivity: 25
    num_envs: 8
    capacity: 40_000
    batch_size: 32
    random_steps: 1_000
    updates_per_step: 0.125
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.QMapPictures
