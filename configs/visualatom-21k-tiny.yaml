# Pre-trains ViT-Tiny on VisualAtom-21k.
#   pretrain fit --config visualatom-21k-tiny
# Published, not reproduced here: top-1 after fine-tuning of 97.21% on CIFAR-10, 84.33% on CIFAR-100 and 73.75% on
# ImageNet-1k, with parts/short-warmup.
extends: visualatom-21k
run_dir: runs/visualatom-21k-tiny

model:
  arch: deit_tiny_patch16_224
  lr: 8e-3
