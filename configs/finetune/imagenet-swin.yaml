# Fine-tunes a Swin on ImageNet-1k at 224 px.
#   pretrain fit --config finetune/imagenet-swin --model.init_from runs/ofdb-21k-swin-base \
#     --data.train /data/imagenet/train --data.val /data/imagenet/val
# No result was published.
extends: [finetune/imagenet, parts/swin]
run_dir: runs/imagenet-swin
