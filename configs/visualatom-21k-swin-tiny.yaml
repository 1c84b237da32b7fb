# Pre-trains Swin-Tiny on VisualAtom-21k.
#   pretrain fit --config visualatom-21k-swin-tiny
# No result was published.
extends: [visualatom-21k, parts/swin]
run_dir: runs/visualatom-21k-swin-tiny

model:
  arch: swin_tiny_patch4_window7_224
