# Discrete SAC on Soccer. Opponent 7 vanishes halfway, and CPC's clusters keep its episodes in the replay
total_steps: 200_000
eval_episodes: 50
model:
  class_path: lit_rl.algorithms.SAC
  init_args:
    actor:
      class_path: lit_rl.networks.SoftActor
      init_args:
        hidden: [256, 256]
        activation: torch.nn.LeakyReLU
    critics:
      class_path: lit_rl.networks.Critics
      init_args:
        hidden: [256, 256]
        activation: torch.nn.LeakyReLU
    discount: 0.95
    normalise_obs: true  # neighbouring cells differ by only 1/17
    actor_learning_rate: 0.001
    critic_learning_rate: 0.001
    temperature: 0.05
    learn_temperature: false
    max_grad_norm: 10.0
    cpc:
      class_path: lit_rl.algorithms.CPC
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.soccer:Soccer-v0
    opponents:
      class_path: lit_rl.envs.opponents.Switch
      init_args:
        at: 100_000
        before:
          class_path: lit_rl.envs.opponents.Mixture
          init_args:
            opponents: [6, 7]
        after:
          class_path: lit_rl.envs.opponents.Fixed
          init_args:
            opponent: 6
    eviction:
      class_path: lit_rl.datamodules.Cluster
    capacity: 10_000
    batch_size: 256
    random_steps: 10_000
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.LatentPictures
