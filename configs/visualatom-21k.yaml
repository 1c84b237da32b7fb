# Pre-trains ViT-Base on VisualAtom-21k: 21 million images, drawn on the fly.
#   pretrain fit --config visualatom-21k
# Published, not reproduced here: 82.7% top-1 after fine-tuning on ImageNet-1k. With parts/short-warmup: 97.68% on
# CIFAR-10, 86.05% on CIFAR-100 and 82.53% on ImageNet-1k (83.38% at 384 px), after 15 hours on 512 GPUs.
extends: parts/pretrain-21k
run_dir: runs/visualatom-21k

data:
  train: visualatom-21k
