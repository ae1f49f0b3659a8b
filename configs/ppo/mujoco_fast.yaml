# PPO on MuJoCo, tuned for wall time: many envs and large minibatches
total_steps: 1_000_000
model:
  class_path: lit_rl.algorithms.PPO
  init_args:
    network:
      class_path: lit_rl.networks.ActorCritic
      init_args:
        hidden: [64, 64]
        initial_log_std: -0.7
    normalise_obs: true
    normalise_rewards: true
    discount: 0.98
    gae_lambda: 0.9
    learning_rate: 0.001
    epochs: 5
    minibatch_size: 512
data:
  class_path: lit_rl.datamodules.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 32
    rollout_steps: 64
