# Takes a ViT that was fine-tuned on ImageNet-1k on to 384 px.
#   pretrain fit --config finetune/imagenet-384 --model.init_from runs/imagenet \
#     --data.train /data/imagenet/train --data.val /data/imagenet/val
# Published, not reproduced here: 83.38% top-1 for ViT-Base from VisualAtom-21k.
# The schedule of that run was not published, so this is DeiT's.
extends: [finetune/imagenet, parts/384px]
run_dir: runs/imagenet-384
