# Pre-trains ViT-Base on VisualAtom-21k: 21 million images, drawn on the fly.
#   pretrain fit --config configs/visualatom-21k.yaml
# Published with this recipe, not reproduced here: 82.7% top-1 after fine-tuning on ImageNet-1k.
run_dir: runs/visualatom-21k

model:
  arch: deit_base_patch16_224
  lr: 1e-3
  warmup_steps: 5000
  warmup_lr: 1e-6
  min_lr: 1e-5
  drop_path: 0.1

data:
  train: visualatom-21k
  global_batch_size: 8192
  augment:
    hflip: 0

trainer:
  max_epochs: 90
