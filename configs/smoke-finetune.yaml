# Fine-tunes the model of smoke.yaml, by default on 8 VisualAtom classes that it has not seen.
#   pretrain fit --config configs/smoke-finetune.yaml --model.init_from runs/smoke
# Other images: add --data.train SOURCE --data.val SOURCE.
run_dir: runs/smoke-finetune

model:
  arch: vit_tiny_patch16_224
  arch_kwargs: {patch_size: 7, embed_dim: 64, depth: 4, num_heads: 4}
  lr: 1.5e-3
  warmup_epochs: 0.25

data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {first_class: 1000, classes: 8, instances: 320}
  held_out_instances: 64
  image_size: 28
  global_batch_size: 64
  eval_crop: 1.0
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
  # Five epochs are too few to gain from more than a flip.
  augment:
    crop_area: null
    rand_augment: null
    erase_prob: 0
    mix_prob: 0

trainer:
  max_epochs: 5
  log_every_n_steps: 20
