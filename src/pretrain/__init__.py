"""Pre-train ViT and Swin models on formula-drawn images or photos, and fine-tune them."""

__version__ = "0.1.0"
