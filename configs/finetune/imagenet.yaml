# Fine-tunes a run on ImageNet-1k at 224 px. The model is that of the run.
#   pretrain fit --config configs/finetune/imagenet.yaml --model.init_from runs/visualatom-21k \
#     --data.train /data/imagenet/train --data.val /data/imagenet/val
# Published with this recipe, not reproduced here: 82.7% top-1 for ViT-Base from VisualAtom-21k.
run_dir: runs/imagenet

model:
  lr: 1e-3
  warmup_epochs: 5
  warmup_lr: 1e-4
  min_lr: 1e-5
  drop_path: 0.1

data:
  global_batch_size: 1024
  eval_crop: 0.9
  augment:
    repeats: 3
    erase_mode: constant

trainer:
  max_epochs: 300
