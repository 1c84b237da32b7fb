# Pre-trains ViT-Tiny on OFDB-1k: a thousand images, with fresh patterns stamped on at each access.
#   pretrain fit --config ofdb-1k
# Published, not reproduced here: 85.3% top-1 after fine-tuning on CIFAR-100.
extends: parts/deit
run_dir: runs/ofdb-1k

model:
  arch: deit_tiny_patch16_224
  lr: 5e-4
  warmup_epochs: 5
  warmup_lr: 5e-7
  min_lr: 5e-6

data:
  train: ofdb-1k
  global_batch_size: 256
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
  augment:
    vflip: 0.5
    erase_prob: 0.5

trainer:
  max_epochs: 80000
