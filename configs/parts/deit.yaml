# What all published recipes share: DeiT's optimizer, augmentation and regularisation.
model:
  optimizer: adamw
  weight_decay: 0.05
  label_smoothing: 0.1
  drop_path: 0.1

data:
  image_size: 224
  augment:
    crop_area: [0.08, 1.0]
    hflip: 0.5
    rand_augment: rand-m9-mstd0.5-inc1
    erase_prob: 0.25
    erase_mode: noise
    mixup_alpha: 0.8
    cutmix_alpha: 1.0
    cutmix_share: 0.5
