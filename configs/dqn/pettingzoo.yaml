# Double DQN for each group of a PettingZoo env; here, the eight pursuers of Pursuit
total_steps: 60_000
eval_every: 60_000
eval_episodes: 4  # of 4,000 decisions each
model:
  class_path: lit_rl.algorithms.Team
  init_args:
    algorithm:
      class_path: lit_rl.algorithms.DQN
      init_args:
        network:
          class_path: lit_rl.networks.QNetwork
          init_args:
            hidden: [64, 64]
        discount: 0.9
        learning_rate: 0.001
        anneal_learning_rate: true
        target_period: 100
        epsilon_fraction: 0.3
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: pettingzoo.sisl.pursuit_v6
    num_envs: 4
    capacity: 60_000
    batch_size: 64
    random_steps: 2_000
    updates_per_step: 0.125
    n_step: 3
