# OFDB-1k with grey textures in place of its binary patterns.
#   pretrain fit --config studies/ofdb-1k-texture
# Published, not reproduced here: 84.8% top-1 after fine-tuning on CIFAR-100.
extends: ofdb-1k
run_dir: runs/ofdb-1k-texture

data:
  train: ofdb-1k-texture
