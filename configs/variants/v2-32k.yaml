# ViT-Base on VisualAtom-21k v2 (frequencies up to 40, and 64 rings), at a batch of 32,768.
#   pretrain fit --config variants/v2-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.08% on CIFAR-10, 84.09% on CIFAR-100 and 82.40% on
# ImageNet-1k, with parts/short-warmup.
extends: variants/batch-32k
run_dir: runs/visualatom-21k-v2-32k

data:
  train: visualatom-21k-v2
