# Goes on at 384 px from weights that were fine-tuned at 224 px. The schedule behind the published results is not
# known, so this is DeiT's (facebookresearch/deit), with the whole image in evaluation as timm has it at this size.
model:
  lr: 5e-6
  warmup_epochs: 5
  warmup_lr: 1e-6
  min_lr: 5e-6
  weight_decay: 1e-8

data:
  image_size: 384
  global_batch_size: 512
  eval_crop: 1.0

trainer:
  max_epochs: 30
