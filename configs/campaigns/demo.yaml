# Two small pre-trainings, each fine-tuned on two sets of other formulas. It takes minutes on two CPU cores.
#   pretrain campaign run configs/campaigns/demo.yaml
#   pretrain campaign status configs/campaigns/demo.yaml --watch
site: local
gpu_budget: 2  # a run without GPUs counts as one
poll_every: 2s

defaults:
  gpus: 0

runs:
  - name: vit
    config: smoke
    takes: 1m
    grid:
      model.lr: [1.5e-3, 3e-4]

  - from: vit
    config: smoke-finetune
    takes: 40s
    grid:
      data.train:
        atoms:
          class_path: pretrain.formulas.VisualAtom
          init_args: {first_class: 1000, classes: 8, instances: 320}
        contours:
          class_path: pretrain.formulas.RCDB
          init_args: {classes: 8, instances: 320}
