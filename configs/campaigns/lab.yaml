# One lab's whole table, for a 24-hour reservation of 1,088 nodes with four V100s each. Each config's header has its results.
# Put in your site, account, reservation and data, then:
#   launch/campaign.sh check configs/campaigns/lab.yaml
#   launch/campaign.sh run configs/campaigns/lab.yaml
# `takes` is what the lab recorded. Where it says "guess", it is scaled by FLOPs from ViT-Base's 82 images/s a GPU.
# The lab had run the rehearsal beforehand. All of the table is more than 24 hours hold, and `check` says by how much.
site: abci2
account: GROUP
reservation: "1234"
gpu_budget: 4352
end: 24h

defaults:
  gpus: 4

runs:
  # The 24 hours, in the order of their priority.
  - &visualatom
    name: bce
    config: [variants/bce, parts/short-warmup]
    nodes: 128
    takes: 21.5h
    priority: 4
    owner: losses
  - {<<: *visualatom, name: normalised, config: [variants/normalised, parts/short-warmup], takes: 15.5h}
  - {<<: *visualatom, name: normalised-32k, config: [variants/normalised-32k, parts/short-warmup], takes: 11.5h}
  - {<<: *visualatom, name: v2, config: [variants/v2-32k, parts/short-warmup], takes: 8.5h, priority: 3, owner: formulas}
  - {<<: *visualatom, name: v3, config: [variants/v3-32k, parts/short-warmup], takes: 9h, priority: 3, owner: formulas}
  - {<<: *visualatom, name: v4, config: [variants/v4-32k, parts/short-warmup], takes: 11h, priority: 3, owner: formulas}
  - {<<: *visualatom, name: v5, config: [variants/v5-32k, parts/short-warmup], takes: 8.5h, priority: 3, owner: formulas}
  - {<<: *visualatom, name: v6, config: [variants/v6-32k, parts/short-warmup], takes: 9h, priority: 3, owner: formulas}

  - &one-instance
    name: ofdb-2k
    config: ofdb-21k-batch-2k
    nodes: 32
    takes: 22.5h
    priority: 2
    owner: one-instance
  - {<<: *one-instance, name: ofdb-2k-long, config: ofdb-21k-batch-2k-long, takes: 45h}  # guess
  - {<<: *one-instance, name: ofdb-swin, config: ofdb-21k-swin-base, takes: 20h}  # guess
  - <<: *one-instance
    name: oin-swin
    config: oin-21k-swin-base
    overrides: &imagenet-21k {data.train: /data/imagenet-21k}
    takes: 20h  # guess

  # The lab cancelled these three, so they come last.
  - {<<: *visualatom, name: bce-normalised, config: [variants/bce-normalised, parts/short-warmup], priority: 0}
  - {<<: *visualatom, name: bce-32k, config: [variants/bce-32k, parts/short-warmup], takes: 11.5h, priority: 0}  # guess
  - <<: *visualatom
    name: bce-normalised-32k
    config: [variants/bce-normalised-32k, parts/short-warmup]
    takes: 11.5h  # guess
    priority: 0

  # The rehearsal.
  - &rehearsal
    name: base
    config: [variants/epoch-28, parts/short-warmup]
    nodes: 128
    takes: 15h
    priority: 1
    owner: rehearsal
  - {<<: *rehearsal, name: base-128, config: [visualatom-21k, parts/short-warmup], nodes: 32, takes: 50h}
  - {<<: *rehearsal, name: repeats, config: [variants/repeats, parts/short-warmup], nodes: 32, takes: 50h}
  - {<<: *rehearsal, name: tiny, config: [visualatom-21k-tiny, parts/short-warmup], takes: 5h}
  - {<<: *rehearsal, name: tiny-128, config: [visualatom-21k-tiny, parts/short-warmup], nodes: 32, takes: 25h}
  - {<<: *rehearsal, name: 16k, config: [variants/batch-16k, parts/short-warmup], nodes: 64, takes: 25h}  # guess
  - {<<: *rehearsal, name: 32k, config: [variants/batch-32k, parts/short-warmup], takes: 9.5h}
  - {<<: *rehearsal, name: ofdb, config: ofdb-21k, nodes: 32, takes: 22.5h}  # guess
  - {<<: *rehearsal, name: oin, config: oin-21k, overrides: *imagenet-21k, nodes: 32, takes: 22.5h}  # guess
  - name: study
    nodes: 8
    takes: 16h  # guess
    priority: 1
    owner: rehearsal
    grid:
      config:
        base: visualatom-1k
        freq2-20: studies/visualatom-1k-freq2-20
        freq2-40: studies/visualatom-1k-freq2-40
        rings60-200: studies/visualatom-1k-rings60-200
        instance-freq: studies/visualatom-1k-instance-freq
        instance-vertices: studies/visualatom-1k-instance-vertices
        amplitude: studies/visualatom-1k-amplitude

  # Fine-tunes. Each has its parent's priority and owner.
  - &cifar
    from: [bce, normalised, normalised-32k, v2, v3, v4, v5, v6, base, base-128, repeats, tiny, tiny-128, 32k]
    grid: {config: [finetune/cifar10, finetune/cifar100]}
    nodes: 8
    takes: 5.3h  # guess
  - &imagenet
    name: imagenet
    from: [bce, normalised, normalised-32k, v2, v3, v4, v5, v6, base, base-128, repeats, tiny, tiny-128, 32k,
           ofdb, oin, study]
    config: finetune/imagenet
    overrides: &imagenet-1k {data.train: /data/imagenet/train, data.val: /data/imagenet/val}
    nodes: 32
    takes: 10.2h  # guess
  - {<<: *cifar, name: epoch28, from: base, overrides: {model.init_from_step: 71764}}
  - {<<: *imagenet, name: epoch28-imagenet, from: base, overrides: {<<: *imagenet-1k, model.init_from_step: 71764}}
  - name: 384px
    from: [base+imagenet, 32k+imagenet, ofdb+imagenet, oin+imagenet]
    config: finetune/imagenet-384
    overrides: *imagenet-1k
    nodes: 32
    takes: 24h  # as planned
    priority: 2
