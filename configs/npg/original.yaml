# Natural policy gradient with the untuned defaults of Gebotys et al. (2022): Hessian-free, and an SGD critic
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.NPG
  init_args:
    policy_optimizer:
      class_path: lit_rl.optim.NaturalGradient
      init_args:
        curvature:
          class_path: lit_rl.optim.HessianFree
          init_args:
            damping: 0.1
            iterations: 10
            subsample: 0.1
        step_size:
          class_path: lit_rl.optim.LineSearch
        max_kl: 0.01
    critic_optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.001
        momentum: 0.95
    critic_epochs: 1
    shrink_below: 0.0
    critic_target: returns
    critic_weight_decay: 0.001
    discount: 0.995
    gae_lambda: 0.97
    normalise_obs: true
    obs_clip: 5.0
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 10
    rollout_steps: 1000
trainer:
  precision: 64-true
