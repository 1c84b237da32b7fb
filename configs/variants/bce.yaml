# ViT-Base on VisualAtom-21k, with binary cross-entropy.
#   pretrain fit --config variants/bce
# Published, not reproduced here: top-1 after fine-tuning of 98.31% on CIFAR-10, 84.57% on CIFAR-100 and 81.09% on
# ImageNet-1k, with parts/short-warmup.
extends: visualatom-21k
run_dir: runs/visualatom-21k-bce

model:
  loss: bce
