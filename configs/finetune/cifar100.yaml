# Fine-tunes on CIFAR-100 at 224 px. The data downloads itself. For a Swin, add --config parts/swin.
#   pretrain fit --config finetune/cifar100 --model.init_from runs/visualatom-21k
# Published, not reproduced here: 86.05% top-1 for ViT-Base from VisualAtom-21k, and 84.33% for ViT-Tiny.
extends: finetune/cifar10
run_dir: runs/cifar100

data:
  train: cifar100-train
  val: cifar100-test
