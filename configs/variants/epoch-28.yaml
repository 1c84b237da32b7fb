# ViT-Base on VisualAtom-21k, keeping the checkpoint of epoch 28 to fine-tune from.
#   pretrain fit --config variants/epoch-28
# Published, not reproduced here: top-1 after fine-tuning of 95.99% on CIFAR-10, 82.95% on CIFAR-100 and 82.57% on
# ImageNet-1k, with parts/short-warmup.
# Fine-tune with --model.init_from runs/visualatom-21k-epoch-28 --model.init_from_step 71764.
extends: visualatom-21k
run_dir: runs/visualatom-21k-epoch-28

checkpoint:
  milestone_epochs: [28]
