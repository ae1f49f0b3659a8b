# TRPO: natural policy gradient by conjugate gradients
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.NPG
  init_args:
    actor:
      class_path: lit_rl.networks.StochasticActor
      init_args:
        hidden: [64, 64]
        initial_log_std: -0.25
    policy_optimizer:
      class_path: lit_rl.optim.NaturalGradient
      init_args:
        curvature:
          class_path: lit_rl.optim.HessianFree
          init_args:
            damping: 0.03
            iterations: 10
            subsample: 0.1
        step_size:
          class_path: lit_rl.optim.LineSearch
          init_args:
            check_kl: true
            shrink: 0.8
        max_kl: 0.04
    critic_optimizer:
      class_path: lit_rl.optim.NaturalGradient
      init_args:
        curvature:
          class_path: lit_rl.optim.KFAC
          init_args:
            damping: 0.01
            subsample: 0.25
        step_size:
          class_path: lit_rl.optim.CappedStep
          init_args:
            cap: 0.1
        max_kl: 0.05
    critic_epochs: 3
    critic_fisher: gaussian
    discount: 0.995
    gae_lambda: 0.97
    normalise_obs: true
    normalise_rewards: true
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 10
    rollout_steps: 1000
