# What a Swin needs, in pre-training and in fine-tuning. Put it after the recipe.
model:
  drop_path: 0.2
  warmup_epochs: 20

trainer:
  gradient_clip_val: 5
