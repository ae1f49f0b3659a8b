# Overlay: points any recipe for continuous actions at our own env
data:
  init_args:
    env_id: reach_env.Reach
    env_kwargs: {speed: 0.15}
    wrappers:
      - class_path: gymnasium.wrappers.TimeLimit
        init_args: {max_episode_steps: 20}
