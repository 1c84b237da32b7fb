"""Fits training to its device: precision, memory, compilation and DDP."""
