# Takes a Swin that was fine-tuned on ImageNet-1k on to 384 px, where its window becomes 12.
#   pretrain fit --config finetune/imagenet-swin-384 --model.init_from runs/imagenet-swin \
#     --data.train /data/imagenet/train --data.val /data/imagenet/val
# No result was published. Nor was the schedule, so this is DeiT's.
extends: [finetune/imagenet-swin, parts/384px]
run_dir: runs/imagenet-swin-384
