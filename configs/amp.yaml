# Overlay: mixed precision. Use as a second config: --config ppo/atari --config amp
trainer:
  precision: bf16-mixed
