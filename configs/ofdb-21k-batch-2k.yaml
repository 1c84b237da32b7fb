# Pre-trains ViT-Base on OFDB-21k with twice the batch and the rate.
#   pretrain fit --config ofdb-21k-batch-2k
# No result was published.
extends: ofdb-21k
run_dir: runs/ofdb-21k-batch-2k

model:
  lr: 1e-3

data:
  global_batch_size: 2048
