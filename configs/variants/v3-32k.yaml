# ViT-Base on VisualAtom-21k v3 (64 rings, 3 px wide), at a batch of 32,768.
#   pretrain fit --config variants/v3-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.70% on CIFAR-10, 84.88% on CIFAR-100 and 82.58% on
# ImageNet-1k, with parts/short-warmup.
extends: variants/batch-32k
run_dir: runs/visualatom-21k-v3-32k

data:
  train: visualatom-21k-v3
