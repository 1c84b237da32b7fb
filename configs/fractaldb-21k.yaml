# Pre-trains ViT-Base on FractalDB-21k.
#   pretrain fit --config fractaldb-21k
# Published, not reproduced here: 81.8% top-1 after fine-tuning on ImageNet-1k.
extends: parts/pretrain-21k
run_dir: runs/fractaldb-21k

data:
  train: fractaldb-21k
