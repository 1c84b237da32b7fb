# Four times the batch of the 21k recipes: four times the rate, and the same clipping.
extends: parts/batch-16k

model:
  lr: 4e-3

data:
  global_batch_size: 32768
