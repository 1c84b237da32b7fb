# Pre-trains ViT-Base on RCDB-21k.
#   pretrain fit --config rcdb-21k
# Published, not reproduced here: 82.4% top-1 after fine-tuning on ImageNet-1k.
extends: parts/pretrain-21k
run_dir: runs/rcdb-21k

data:
  train: rcdb-21k
