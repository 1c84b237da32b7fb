# ViT-Base on VisualAtom-21k, with repeated augmentation.
#   pretrain fit --config variants/repeats
# Published, not reproduced here: top-1 after fine-tuning of 97.61% on CIFAR-10, 86.57% on CIFAR-100 and 82.44% on
# ImageNet-1k, with parts/short-warmup.
extends: visualatom-21k
run_dir: runs/visualatom-21k-repeats

data:
  augment:
    repeats: 3
