# ViT-Base on VisualAtom-21k, with layer-wise gradient normalisation, at a batch of 32,768.
#   pretrain fit --config variants/normalised-32k
# Published, not reproduced here: top-1 after fine-tuning of 96.17% on CIFAR-10, 84.00% on CIFAR-100 and 82.54% on
# ImageNet-1k, with parts/short-warmup.
# That run's "LWN" is not defined. This is our reading of it, and may be another method.
extends: [variants/normalised, parts/batch-32k]
run_dir: runs/visualatom-21k-normalised-32k
