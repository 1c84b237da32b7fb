"""The scores of a validation."""
