# ViT-Base on VisualAtom-21k v6 (a first ring that waves too), at a batch of 32,768.
#   pretrain fit --config variants/v6-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.92% on CIFAR-10, 84.48% on CIFAR-100 and 82.49% on
# ImageNet-1k, with parts/short-warmup.
extends: variants/batch-32k
run_dir: runs/visualatom-21k-v6-32k

data:
  train: visualatom-21k-v6
