"""Notes the time of each optimizer step in the file that STEP_CLOCK names, in any training program.

python -m benchmarks.step_clock SCRIPT ARGUMENT...
"""

import os
import runpy
import sys
import time

from torch.optim.optimizer import register_optimizer_step_post_hook


def start() -> None:
    file = os.open(os.environ["STEP_CLOCK"], os.O_WRONLY | os.O_APPEND)
    register_optimizer_step_post_hook(lambda *_: os.write(file, f"{time.monotonic()}\n".encode()) and None)


if __name__ == "__main__":
    start()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
