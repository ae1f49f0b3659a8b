# Discrete SAC on CartPole, fed by two actor processes
total_steps: 60_000
model:
  class_path: lit_rl.algorithms.SAC
  init_args:
    actor:
      class_path: lit_rl.networks.SoftActor
      init_args:
        hidden: [64, 64]
    critics:
      class_path: lit_rl.networks.Critics
      init_args:
        hidden: [64, 64]
    normalise_obs: true
    actor_learning_rate: 0.001
    critic_learning_rate: 0.002
    target_rate: 0.05
    temperature: 2.0  # learned; at a fixed low one, the policy often settles for drifting off the track
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: CartPole-v1
    actors:
      count: 2
    capacity: 20_000
    batch_size: 128
    random_steps: 1_000
    updates_per_step: 0.125
    n_step: 3
