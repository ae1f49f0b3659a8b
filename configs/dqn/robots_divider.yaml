# Four lifting robots pass a divider. Start it with --init_from a run of dqn/robots_lifting: alone, it does not learn
total_steps: 120_000
eval_every: 40_000
model:
  class_path: lit_rl.algorithms.Team
  init_args:
    algorithm:
      class_path: lit_rl.algorithms.DQN
      init_args:
        network:
          class_path: lit_rl.networks.SmallQMap
        discount: 0.8
        learning_rate: 0.001
        anneal_learning_rate: true
        target_period: 50
        max_grad_norm: 100.0
        epsilon_start: 0.1
        epsilon_end: 0.02
        epsilon_fraction: 0.1
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.robots.RobotsEnv
    env_kwargs:
      team: {lifting: 4}
      room: small_divider
      map_size: 32
      pixels_per_metre: 48
      full_observation: true
      intention: ramp
      inactivity: 25
    num_envs: 8
    capacity: 60_000
    batch_size: 32
    random_steps: 0
    learning_starts: 2_000
    updates_per_step: 0.125
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.QMapPictures
