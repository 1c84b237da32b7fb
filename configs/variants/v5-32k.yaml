# ViT-Base on VisualAtom-21k v5 (the number of vertices drawn for each image), at a batch of 32,768.
#   pretrain fit --config variants/v5-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.62% on CIFAR-10, 84.99% on CIFAR-100 and 82.52% on
# ImageNet-1k, with parts/short-warmup.
extends: variants/batch-32k
run_dir: runs/visualatom-21k-v5-32k

data:
  train: visualatom-21k-v5
