# Pre-trains ViT-Base on OFDB-21k with twice the batch, the rate and the epochs.
#   pretrain fit --config ofdb-21k-batch-2k-long
# No result was published.
extends: ofdb-21k-batch-2k
run_dir: runs/ofdb-21k-batch-2k-long

trainer:
  max_epochs: 30476
