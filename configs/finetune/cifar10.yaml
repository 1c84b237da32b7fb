# Fine-tunes on CIFAR-10 at 224 px. The data downloads itself. For a Swin, add --config parts/swin.
#   pretrain fit --config finetune/cifar10 --model.init_from runs/visualatom-21k
# Published, not reproduced here: 97.68% top-1 for ViT-Base from VisualAtom-21k, and 97.21% for ViT-Tiny.
extends: parts/deit
run_dir: runs/cifar10

model:
  optimizer: sgd
  momentum: 0.9
  nesterov: true
  weight_decay: 1e-4
  lr: 0.015
  warmup_epochs: 10
  warmup_lr: 1.5e-6
  min_lr: 1.5e-5

data:
  train: cifar10-train
  val: cifar10-test
  global_batch_size: 768
  eval_crop: 0.875

trainer:
  max_epochs: 1000
