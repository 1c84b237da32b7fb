# ViT-Base on VisualAtom-21k, at a batch of 16,384.
#   pretrain fit --config variants/batch-16k
# No result was published.
extends: [visualatom-21k, parts/batch-16k]
run_dir: runs/visualatom-21k-batch-16k
