# Fine-tunes on your own images, one folder a class. It suits some hundreds to some ten thousands of them.
#   pretrain fit --config finetune/folder --model.init_from runs/visualatom-21k --data.train photos
# No result was published. These are usual values, not tuned ones: try model.lr first.
extends: parts/deit
run_dir: runs/folder

model:
  lr: 3e-4
  layer_decay: 0.75
  warmup_epochs: 3

data:
  held_out_share: 0.1  # unless data.val is set
  global_batch_size: 64
  augment:
    crop_area: [0.35, 1.0]
    mix_prob: 0  # mixing pays only in long runs

trainer:
  max_epochs: 30
  log_every_n_steps: 10  # a few hundred photos make under 100 steps
