# ViT-Base on VisualAtom-21k, with binary cross-entropy and layer-wise gradient normalisation, at a batch of 32,768.
#   pretrain fit --config variants/bce-normalised-32k
# No result was published: that run was cancelled.
extends: [variants/bce-normalised, parts/batch-32k]
run_dir: runs/visualatom-21k-bce-normalised-32k
