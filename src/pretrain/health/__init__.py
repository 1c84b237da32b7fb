"""Checks of a node: its GPUs, arithmetic, links, memory and disks."""
