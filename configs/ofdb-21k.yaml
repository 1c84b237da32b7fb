# Pre-trains ViT-Base on OFDB-21k: one fractal a class.
#   pretrain fit --config ofdb-21k
# Published, not reproduced here: 82.2% top-1 after fine-tuning on ImageNet-1k, and 83.09% at 384 px.
extends: parts/one-instance-21k
run_dir: runs/ofdb-21k

data:
  train: ofdb-21k
