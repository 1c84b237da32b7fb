# Pre-trains Swin-Base on one-instance ImageNet.
#   pretrain fit --config oin-21k-swin-base --data.train /data/imagenet-21k
# No result was published.
extends: [oin-21k, parts/swin]
run_dir: runs/oin-21k-swin-base

model:
  arch: swin_base_patch4_window7_224
  lr: 5e-4
