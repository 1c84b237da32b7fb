import multiprocessing
import sys

import torch.cuda.comm  # noqa: F401

from pretrain.api import start
from pretrain.cli import main
from pretrain.health import devices
from pretrain.training.device import hardware
from tests.second_device.runtime import install

runtime = install()  # also in each rank, which imports this file when it is spawned
start.visible_gpus = runtime.device_count  # it would ask NVIDIA's driver
devices._GPU_SIDE, hardware._GPU_SIDE, devices._GPU_BYTES = 128, 128, 1 << 20  # its arithmetic is slow

if "tests.preloaded" in sys.modules:  # a fork spares each rank seconds of imports, and this device survives one
    get_context = multiprocessing.get_context
    multiprocessing.get_context = lambda _: get_context("fork")

if __name__ == "__main__":
    sys.exit(main.main())
