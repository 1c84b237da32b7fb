# Pre-trains ViT-Tiny on VisualAtom-1k: the baseline of the studies in studies/.
#   pretrain fit --config visualatom-1k
# Published, not reproduced here: 73.58% to 74.05% top-1 after fine-tuning on ImageNet-1k, over all those studies.
# Their warm-up and augmentation are not known, so these are the 21k recipes'.
extends: parts/pretrain-21k
run_dir: runs/visualatom-1k

model:
  arch: deit_tiny_patch16_224
  lr: 5e-4

data:
  train: visualatom-1k
  global_batch_size: 1024

trainer:
  max_epochs: 300
