# Pre-trains ViT-Base on a set of 21,000 classes. It lacks only data.train and run_dir.
extends: parts/deit

model:
  arch: deit_base_patch16_224
  lr: 1e-3
  warmup_steps: 5000
  warmup_lr: 1e-6
  min_lr: 1e-5

data:
  global_batch_size: 8192
  augment:
    hflip: 0

trainer:
  max_epochs: 90
