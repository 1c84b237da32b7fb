# ViT-Base on VisualAtom-21k, with layer-wise gradient normalisation.
#   pretrain fit --config variants/normalised
# Published, not reproduced here: top-1 after fine-tuning of 97.68% on CIFAR-10, 86.09% on CIFAR-100 and 82.42% on
# ImageNet-1k, with parts/short-warmup.
# That run's "LWN" is not defined. This is our reading of it, and may be another method.
extends: visualatom-21k
run_dir: runs/visualatom-21k-normalised

model:
  normalise_layer_gradients: true
