# Pre-trains a very small ViT on 16 VisualAtom classes, in under a minute on a CPU.
#   pretrain fit --config configs/smoke.yaml
# Other images: add --data.train SOURCE --data.val SOURCE.
run_dir: runs/smoke

model:
  arch: vit_tiny_patch16_224
  arch_kwargs: {patch_size: 7, embed_dim: 64, depth: 4, num_heads: 4}
  lr: 1.5e-3
  warmup_epochs: 0.5

data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {classes: 16, instances: 320}
  held_out_instances: 32
  image_size: 28
  global_batch_size: 64
  eval_crop: 1.0
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
  # The DeiT recipe, gentler: a model this small underfits.
  augment:
    crop_area: [0.7, 1.0]
    rand_augment: rand-m3-n1-mstd0.5-inc1
    erase_prob: 0.1
    mix_prob: 0.2

trainer:
  max_epochs: 4
  log_every_n_steps: 20
