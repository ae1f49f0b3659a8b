# Natural policy gradient with each layer's exact Fisher block
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.NPG
  init_args:
    actor:
      class_path: lit_rl.networks.StochasticActor
      init_args:
        hidden: [64, 64]
        initial_log_std: -0.5
    policy_optimizer:
      class_path: lit_rl.optim.NaturalGradient
      init_args:
        curvature:
          class_path: lit_rl.optim.TENGraD
          init_args:
            damping: 0.01
            refresh_every: 10
        step_size:
          class_path: lit_rl.optim.LineSearch
          init_args:
            check_kl: true
        max_kl: 0.04
    critic_optimizer:
      class_path: lit_rl.optim.NaturalGradient
      init_args:
        curvature:
          class_path: lit_rl.optim.KFAC
          init_args:
            damping: 0.01
        step_size:
          class_path: lit_rl.optim.CappedStep
          init_args:
            cap: 0.1
        max_kl: 0.01
    critic_epochs: 3
    critic_fisher: gaussian
    discount: 0.995
    normalise_obs: true
    normalise_rewards: true
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 16
    rollout_steps: 256
