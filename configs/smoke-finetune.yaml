# Fine-tunes the model of smoke.yaml, by default on 8 VisualAtom classes that it has not seen.
#   pretrain fit --config smoke-finetune --model.init_from runs/smoke
# No result was published. Other images: add --data.train SOURCE --data.val SOURCE.
extends: parts/cpu-vit
run_dir: runs/smoke-finetune

model:
  warmup_epochs: 0.25

data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {first_class: 1000, classes: 8, instances: 320}
  held_out_instances: 64
  # Five epochs are too few to gain from more than a flip.
  augment:
    crop_area: null
    rand_augment: null
    erase_prob: 0
    mix_prob: 0

trainer:
  max_epochs: 5
