# Fine-tunes on ImageNet-1k at 224 px. The model is that of the weights.
#   pretrain fit --config finetune/imagenet --model.init_from runs/visualatom-21k \
#     --data.train /data/imagenet/train --data.val /data/imagenet/val
# Published, not reproduced here: 82.7% top-1 for ViT-Base from VisualAtom-21k.
extends: parts/deit
run_dir: runs/imagenet

model:
  lr: 1e-3
  warmup_epochs: 5
  warmup_lr: 1e-4
  min_lr: 1e-5

data:
  global_batch_size: 1024
  eval_crop: 0.9
  eval_interpolation: bicubic
  augment:
    repeats: 3
    erase_mode: constant

trainer:
  max_epochs: 300
