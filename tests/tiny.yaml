# The whole DeiT recipe, with dropout, on a model that takes a few milliseconds a step.
model:
  arch: vit_tiny_patch16_224
  arch_kwargs: {patch_size: 7, embed_dim: 32, depth: 2, num_heads: 2, proj_drop_rate: 0.1}
  drop_path: 0.1
  warmup_steps: 4
data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {classes: 6, instances: 20, rings: [4, 24], vertices: [40, 80]}
  held_out_instances: 3
  image_size: 14
  global_batch_size: 10
  num_workers: 0
trainer:
  accelerator: cpu
  max_steps: 12
  log_every_n_steps: 2
