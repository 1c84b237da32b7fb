"""Builds timm models, measures them and loads their weights."""
