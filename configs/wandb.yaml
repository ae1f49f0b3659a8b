# Overlay: also log to Weights & Biases, which contacts its servers unless WANDB_MODE=offline
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: lit-rl
