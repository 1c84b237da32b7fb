# Pre-trains Swin-Base on OFDB-21k.
#   pretrain fit --config ofdb-21k-swin-base
# No result was published.
extends: [ofdb-21k, parts/swin]
run_dir: runs/ofdb-21k-swin-base

model:
  arch: swin_base_patch4_window7_224
