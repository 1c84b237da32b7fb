"""Reads, merges and checks config files and flags."""
