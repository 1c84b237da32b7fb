# ViT-Base on VisualAtom-21k, with binary cross-entropy and layer-wise gradient normalisation.
#   pretrain fit --config variants/bce-normalised
# No result was published: that run was cancelled.
extends: [variants/bce, variants/normalised]
run_dir: runs/visualatom-21k-bce-normalised
