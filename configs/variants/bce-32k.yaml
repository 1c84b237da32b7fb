# ViT-Base on VisualAtom-21k, with binary cross-entropy, at a batch of 32,768.
#   pretrain fit --config variants/bce-32k
# No result was published: that run was cancelled.
extends: [variants/bce, parts/batch-32k]
run_dir: runs/visualatom-21k-bce-32k
