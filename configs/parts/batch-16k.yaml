# Twice the batch of the 21k recipes: twice the rate, and clipping.
model:
  lr: 2e-3

data:
  global_batch_size: 16384

trainer:
  gradient_clip_val: 0.25
