# Four lifting robots at the paper's size: 96x96 maps, partial observation and ResNet-18. Wants a GPU
total_steps: 164_000
eval_episodes: 20
model:
  class_path: lit_rl.algorithms.Team
  init_args:
    algorithm:
      class_path: lit_rl.algorithms.DQN
      init_args:
        network:
          class_path: lit_rl.networks.ResNetQMap
        optimizer:
          class_path: torch.optim.SGD
          init_args:
            momentum: 0.9
            weight_decay: 0.0001
        discount: 0.85
        learning_rate: 0.01
        target_period: 250  # 1,000 decisions
        max_grad_norm: 100.0
        epsilon_end: 0.01
        epsilon_fraction: 0.122  # the warm-up, and a tenth of the rest
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.robots.RobotsEnv
    env_kwargs:
      team: {lifting: 4}
      room: small_empty
      map_size: 96
      pixels_per_metre: 96
      full_observation: false
      intention: ramp
      inactivity: 100
    num_envs: 8
    num_workers: 8
    capacity: 10_000
    batch_size: 32
    random_steps: 4_000
    updates_per_step: 0.25
    cycle_steps: 40  # on a CPU, an update takes many seconds
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.QMapPictures
