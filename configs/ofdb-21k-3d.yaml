# Pre-trains ViT-Base on 3-D OFDB-21k: one point cloud a class, seen from 12 sides.
#   pretrain fit --config ofdb-21k-3d
# Published, not reproduced here: 82.7% top-1 after fine-tuning on ImageNet-1k.
extends: parts/one-instance-21k
run_dir: runs/ofdb-21k-3d

data:
  train: ofdb-21k-3d
