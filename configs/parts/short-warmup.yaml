# The warm-up of the campaign that compared the 21k variants, in place of the papers' 5,000 steps. It is for batches
# of 8,192 and more.
model:
  warmup_epochs: 5
  warmup_lr: 1e-4
