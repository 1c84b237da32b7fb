"""Turns the arguments of timm's train.py into a config."""
