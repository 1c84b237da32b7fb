# ViT-Base on VisualAtom-21k v4 (frequencies from 2, and rings 3 px wide), at a batch of 32,768.
#   pretrain fit --config variants/v4-32k
# Published, not reproduced here: top-1 after fine-tuning of 97.00% on CIFAR-10, 84.78% on CIFAR-100 and 82.43% on
# ImageNet-1k, with parts/short-warmup.
extends: variants/batch-32k
run_dir: runs/visualatom-21k-v4-32k

data:
  train: visualatom-21k-v4
