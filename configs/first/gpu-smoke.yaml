# Tries one GPU on the real thing: 300 steps of ViT-Tiny at 224 px, with validation and a checkpoint. It needs no
# data, and refuses to run without a GPU.
#   pretrain fit --config first/gpu-smoke
# No result was published.
extends: parts/deit
run_dir: runs/gpu-smoke

model:
  arch: deit_tiny_patch16_224
  lr: 5e-4
  warmup_steps: 30

data:
  train:
    class_path: pretrain.formulas.VisualAtom
    init_args: {classes: 100}
  held_out_instances: 10
  global_batch_size: 128

trainer:
  accelerator: gpu
  devices: 1
  max_steps: 300
  log_every_n_steps: 20
