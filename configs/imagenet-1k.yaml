# Trains ViT-Base on ImageNet-1k from scratch: what pre-training has to beat.
#   pretrain fit --config imagenet-1k --data.train /data/imagenet/train --data.val /data/imagenet/val
# Published, not reproduced here: 79.8% top-1.
extends: finetune/imagenet
run_dir: runs/imagenet-1k

model:
  arch: deit_base_patch16_224
