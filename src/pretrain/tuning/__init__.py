"""Searches the settings that change speed and nothing else."""
