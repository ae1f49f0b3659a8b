# Overlay on sac/soccer_cpc: smaller networks and fewer updates a step, so that a run takes minutes on one core
total_steps: 520_000
eval_every: 20_000
compile: true
model:
  init_args:
    actor: {init_args: {hidden: [64, 64]}}
    critics: {init_args: {hidden: [64, 64]}}
    cpc: {init_args: {hidden: [64, 64], update_every: 400, features: [3, 4, 5, 6]}}
    temperature: 0.04
    target_rate: 0.02
    actor_learning_rate: 0.002
    critic_learning_rate: 0.002
data:
  init_args:
    opponents: {init_args: {at: 400_000}}
    num_envs: 8
    capacity: 20_000
    batch_size: 128
    updates_per_step: 0.125
    random_steps: 5_000
    normaliser_block: 500
