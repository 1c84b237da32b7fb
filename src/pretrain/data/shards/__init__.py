"""WebDataset shards, read by offset through a cached index."""

from pretrain.data.shards.source import BadShardsError, ShardSource

__all__ = ["BadShardsError", "ShardSource"]
