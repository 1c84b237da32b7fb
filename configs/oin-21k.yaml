# Pre-trains ViT-Base on one-instance ImageNet: the first photo of each class of ImageNet-21k.
#   pretrain fit --config oin-21k --data.train /data/imagenet-21k
# Published, not reproduced here: 81.1% top-1 after fine-tuning on ImageNet-1k, and 82.31% at 384 px.
# Its length is not known, so this is OFDB-21k's.
extends: parts/one-instance-21k
run_dir: runs/oin-21k

model:
  lr: 1e-3

data:
  images_per_class: 1
