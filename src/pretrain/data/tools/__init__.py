"""What `pretrain data` does: check, preview, shard and render a source."""
