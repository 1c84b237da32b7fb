"""Stored weights at work: `validate`, `test`, `predict` and `probe`."""
