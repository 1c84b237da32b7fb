# A ViT for 28 px that is small enough for a CPU.
model:
  arch: vit_tiny_patch16_224
  arch_kwargs: {patch_size: 7, embed_dim: 64, depth: 4, num_heads: 4}
  lr: 1.5e-3

data:
  image_size: 28
  global_batch_size: 64
  eval_crop: 1.0
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]

trainer:
  log_every_n_steps: 20
