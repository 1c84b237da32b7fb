# OFDB-1k without its pattern augmentation.
#   pretrain fit --config studies/ofdb-1k-plain
# Published, not reproduced here: 84.0% top-1 after fine-tuning on CIFAR-100.
extends: ofdb-1k
run_dir: runs/ofdb-1k-plain

data:
  train: ofdb-1k-plain
