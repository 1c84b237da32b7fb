"""The machine and the process that this runs in: its cores, GPU, caches, paths and output."""
