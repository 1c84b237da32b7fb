# Pre-trains ViT-Small on VisualAtom-21k, by the recipe of ViT-Base.
#   pretrain fit --config visualatom-21k-small
# No result was published.
extends: visualatom-21k
run_dir: runs/visualatom-21k-small

model:
  arch: deit_small_patch16_224
