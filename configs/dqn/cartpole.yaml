# Double DQN with 8-step returns on CartPole
total_steps: 120_000
model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    network:
      class_path: lit_rl.networks.QNetwork
      init_args:
        hidden: [64, 64]
    learning_rate: 0.004
    anneal_learning_rate: true
    huber_threshold: 10.0  # at 1, the rare large errors of falling count for too little
    target_period: 20
    epsilon_end: 0.05
    epsilon_fraction: 0.2
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: CartPole-v1
    capacity: 120_000
    batch_size: 64
    random_steps: 1_000
    update_every: 4
    updates_per_step: 0.25
    n_step: 8
