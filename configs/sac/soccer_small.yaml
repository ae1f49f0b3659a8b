# Discrete SAC on Soccer with small networks. Opponent 7 vanishes, and CPC's clusters keep it in the replay
total_steps: 520_000
eval_every: 40_000
eval_episodes: 50
model:
  class_path: lit_rl.algorithms.SAC
  init_args:
    actor:
      class_path: lit_rl.networks.SoftActor
      init_args:
        hidden: [128, 128]
        activation: torch.nn.LeakyReLU
    critics:
      class_path: lit_rl.networks.Critics
      init_args:
        hidden: [128, 128]
        activation: torch.nn.LeakyReLU
    discount: 0.95
    normalise_obs: true  # neighbouring cells differ by only 1/17
    actor_learning_rate: 0.0025
    critic_learning_rate: 0.0025
    anneal_learning_rate: true
    target_rate: 0.02
    temperature: 0.05
    learn_temperature: false
    max_grad_norm: 10.0
    cpc:
      class_path: lit_rl.algorithms.CPC
      init_args:
        hidden: [64, 64]
        features: [3, 4]  # the opponent's cell; with more, clusters follow the agent's own play
        update_every: 400
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.soccer:Soccer-v0
    opponents:
      class_path: lit_rl.envs.opponents.Switch
      init_args:
        at: 400_000
        before:
          class_path: lit_rl.envs.opponents.Mixture
          init_args:
            opponents: [6, 7]
        after:
          class_path: lit_rl.envs.opponents.Fixed
          init_args:
            opponent: 6
    eviction:
      class_path: lit_rl.datamodules.ClusteredReserve
    num_envs: 8
    capacity: 20_000
    batch_size: 128
    n_step: 3  # with 1, playing for time earns about as much entropy as a goal is worth
    prioritised:  # the first wins are rare
      alpha: 0.6
    updates_per_step: 0.125
    random_steps: 10_000
    random_hold: 4  # with 1, random play hardly ever scores, and a run can settle for draws
    normaliser_block: 500
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.LatentPictures
