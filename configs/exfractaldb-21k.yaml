# Pre-trains ViT-Base on ExFractalDB-21k.
#   pretrain fit --config exfractaldb-21k
# Published, not reproduced here: 82.7% top-1 after fine-tuning on ImageNet-1k.
extends: parts/pretrain-21k
run_dir: runs/exfractaldb-21k

data:
  train: exfractaldb-21k
