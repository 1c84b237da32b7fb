"""A GPU for machines without one: `python -m tests.second_device.cli fit ...` is `pretrain fit ...` on it.

Its arithmetic is the CPU's. Like CUDA it refuses to mix its tensors with the host's, works through a queue, and has
not finished a copy to the host until the host has waited. It cannot show kernels, memory, CUDA graphs or NCCL.
"""

from pathlib import Path

SCRIPT = Path(__file__).with_name("cli.py")
"""For the `script` of tests.commands.Command."""
