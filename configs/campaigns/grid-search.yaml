# Twelve small pre-trainings on four GPUs, and CIFAR-10 from each. For a shared server, write `site: local`.
#   launch/campaign.sh check configs/campaigns/grid-search.yaml
#   launch/campaign.sh run configs/campaigns/grid-search.yaml
site: pbs
gpu_budget: 4

defaults:
  gpus: 1
  walltime: 12:00:00

runs:
  - name: tiny
    config: visualatom-1k
    overrides:
      trainer.max_epochs: 30
    grid:
      model.lr: [2.5e-4, 5e-4, 1e-3]
      model.drop_path: [0.0, 0.1]
      seed_everything: [1, 2]

  - name: cifar10
    from: tiny
    config: finetune/cifar10
    priority: 1  # results come in as the search goes
    overrides:
      trainer.max_epochs: 100
