# Overlay: also log to Weights & Biases, which contacts its servers unless WANDB_MODE=offline
trainer:
  logger:
    class_path: lit_rl.callbacks.weights_and_biases.WeightsAndBiases
    init_args:
      project: lit-rl
  callbacks+:
    - class_path: lit_rl.callbacks.Video
