# Two lifting robots learn to carry cubes to the receptacle, on 32x32 spatial action and intention maps
total_steps: 160_000
eval_every: 20_000
model:
  class_path: lit_rl.algorithms.Team
  init_args:
    algorithm:
      class_path: lit_rl.algorithms.DQN
      init_args:
        network:
          class_path: lit_rl.networks.SmallQMap
        discount: 0.75
        learning_rate: 0.0015
        anneal_learning_rate: true
        target_period: 50
        max_grad_norm: 100.0
        epsilon_end: 0.05
        epsilon_fraction: 0.1
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.robots.RobotsEnv
    env_kwargs:
      team: {lifting: 2}
      room: small_empty
      map_size: 32
      pixels_per_metre: 48
      full_observation: true
      intention: ramp
      inactivity: 25
    num_envs: 4
    capacity: 60_000
    batch_size: 32
    prioritised:
      alpha: 0.8
      beta: 0.2
    random_steps: 4_000
    updates_per_step: 0.125
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.QMapPictures
