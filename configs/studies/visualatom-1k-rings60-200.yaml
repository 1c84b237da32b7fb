# VisualAtom-1k with 60 to 200 rings.
#   pretrain fit --config studies/visualatom-1k-rings60-200
# Published, not reproduced here: 73.58% to 74.05% top-1 after fine-tuning on ImageNet-1k, over all these studies.
extends: visualatom-1k
run_dir: runs/visualatom-1k-rings60-200

data:
  train: visualatom-1k-rings60-200
