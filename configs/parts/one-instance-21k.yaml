# The same for 21,000 classes of one image each. Batch, rate and length are the published ones. That the rest is as in
# the other 21k recipes is our reading.
extends: parts/pretrain-21k

model:
  lr: 5e-4

data:
  global_batch_size: 1024

trainer:
  max_epochs: 15238
