# VisualAtom-1k with the number of vertices drawn for each image.
#   pretrain fit --config studies/visualatom-1k-instance-vertices
# Published, not reproduced here: 73.58% to 74.05% top-1 after fine-tuning on ImageNet-1k, over all these studies.
extends: visualatom-1k
run_dir: runs/visualatom-1k-instance-vertices

data:
  train: visualatom-1k-instance-vertices
