# Trains only a new head on your own images, which measures the features as they are.
#   pretrain fit --config finetune/linear-probe --model.init_from runs/visualatom-21k \
#     --data.train photos/train --data.val photos/val
# No result was published.
extends: finetune/folder
run_dir: runs/linear-probe

model:
  linear_probe: true
  lr: 3e-3
  layer_decay: null
  weight_decay: 0
  label_smoothing: 0
  drop_path: 0

data:
  augment:
    rand_augment: null
    erase_prob: 0
