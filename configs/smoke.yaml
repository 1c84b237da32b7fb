# Pre-trains a very small ViT on 16 VisualAtom classes, in under a minute on a CPU.
#   pretrain fit --config smoke
# No result was published. Other images: add --data.train SOURCE --data.val SOURCE.
extends: parts/cpu-vit
run_dir: runs/smoke

model:
  warmup_epochs: 0.5

data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {classes: 16, instances: 320}
  held_out_instances: 32
  # The DeiT recipe, gentler: a model this small underfits.
  augment:
    crop_area: [0.7, 1.0]
    rand_augment: rand-m3-n1-mstd0.5-inc1
    erase_prob: 0.1
    mix_prob: 0.2

trainer:
  max_epochs: 4
