# Trains ResNet-18 from scratch on CIFAR-10, on one GPU. The data downloads itself.
#   pretrain fit --config first/cifar10-resnet18
# No result was published.
run_dir: runs/cifar10-resnet18

model:
  arch: resnet18
  optimizer: sgd
  lr: 0.1
  weight_decay: 5e-4
  warmup_epochs: 2

data:
  train: cifar10-train
  val: cifar10-test
  image_size: 64  # its stem shrinks an image four times, which would leave too little of 32 px
  global_batch_size: 128
  eval_crop: 1.0
  augment:
    crop_area: [0.6, 1.0]
    rand_augment: null
    mix_prob: 0

trainer:
  max_epochs: 30
