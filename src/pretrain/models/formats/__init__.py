"""Reads weights, ours and other people's, into one form: `stored.py`."""
