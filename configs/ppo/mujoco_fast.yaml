# PPO on MuJoCo, tuned on HalfCheetah for wall time: many envs, short rollouts and few epochs
total_steps: 500_000
model:
  class_path: lit_rl.algorithms.PPO
  init_args:
    network:
      class_path: lit_rl.networks.ActorCritic
      init_args:
        hidden: [128, 128]
        activation: torch.nn.ReLU
        initial_log_std: -1.3
    normalise_obs: true
    normalise_rewards: true
    discount: 0.97
    gae_lambda: 0.85
    learning_rate: 0.0004
    epochs: 5
    minibatch_size: 256
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 32
    rollout_steps: 32
