"""The run folder: its paths, lease, safe writes and events."""
