# Pre-trains ViT-Base on the photos of ImageNet-21k, by the recipe of the formula sets.
#   pretrain fit --config imagenet-21k --data.train /data/imagenet-21k
# Published, not reproduced here: 81.8% top-1 after fine-tuning on ImageNet-1k.
extends: parts/pretrain-21k
run_dir: runs/imagenet-21k
