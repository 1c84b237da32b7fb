# Pre-trains Swin-Base on VisualAtom-21k.
#   pretrain fit --config visualatom-21k-swin-base
# No result was published.
extends: [visualatom-21k, parts/swin]
run_dir: runs/visualatom-21k-swin-base

model:
  arch: swin_base_patch4_window7_224
