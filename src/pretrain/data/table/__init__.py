"""A table of image paths and their labels, as a source."""

from pretrain.data.table.source import TableSource

__all__ = ["TableSource"]
