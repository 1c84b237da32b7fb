"""Stored weights at work: `validate`, `test` and `predict`."""
