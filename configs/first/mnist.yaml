# A first run on real images: a very small ViT learns MNIST's digits on a CPU. The data downloads itself.
#   pretrain fit --config first/mnist
# No result was published.
extends: parts/cpu-vit
run_dir: runs/mnist

model:
  warmup_epochs: 0.25

data:
  train: mnist-train
  val: mnist-test
  # A mirrored digit is no digit, and three epochs are too few to gain from the rest.
  augment:
    enabled: false

trainer:
  max_epochs: 3
  log_every_n_steps: 100
