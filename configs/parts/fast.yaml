# Reaches a recipe's accuracy in less time, but is no longer the published recipe. Put it after the recipe:
#   pretrain fit --config imagenet-1k --config parts/fast
# docs/fast.md says what it was measured on.
finish_by: campaign  # in a campaign with an end, cool down in time; see docs/deadline.md

model:
  optimizer: muon
  schedule: cooldown
  cooldown_share: 0.5

data:
  start_image_size: auto
