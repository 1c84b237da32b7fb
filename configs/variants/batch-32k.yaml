# ViT-Base on VisualAtom-21k, at a batch of 32,768.
#   pretrain fit --config variants/batch-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.14% on CIFAR-10, 84.10% on CIFAR-100 and 82.68% on
# ImageNet-1k (83.49% at 384 px), with parts/short-warmup.
extends: [visualatom-21k, parts/batch-32k]
run_dir: runs/visualatom-21k-batch-32k
