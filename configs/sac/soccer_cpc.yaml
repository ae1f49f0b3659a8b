# Discrete SAC on Soccer. Four actors play cycles of opponents, and CPC's clusters share the replay out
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
      init_args:
        features: [3, 4]  # the opponent's cell; with more, clusters follow the agent's own play
data:
  class_path: lit_rl.datamodules.ReplayDataModule
  init_args:
    env_id: lit_rl.envs.soccer:Soccer-v0
    opponents:
      class_path: lit_rl.envs.opponents.RandomCycle
      init_args:
        opponents: [6, 7]
        rounds: 300
    actors:
      count: 4
    eviction:
      class_path: lit_rl.datamodules.ClusteredReserve
    capacity: 10_000
    batch_size: 256
    n_step: 3  # with 1, playing for time earns about as much entropy as a goal is worth
    prioritised:  # the first wins are rare
      alpha: 0.6
    random_steps: 10_000
trainer:
  callbacks:
    - class_path: lit_rl.callbacks.LatentPictures
