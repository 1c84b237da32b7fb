"""The memory of a run and of one ten times as long, with workers, validations, checkpoints and all logging."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from statistics import median

from benchmarks.many_samples import megabytes

STEPS = 500
_NOT_OF_FILES = "Pss_Anon|Pss_Shmem"  # the share of a library's pages depends on what else runs
FIT = [
    sys.executable,
    "-m",
    "pretrain",
    "fit",
    "--config=smoke",
    "--data.num_workers=2",
    "--data.global_batch_size=8",
    "--trainer.limit_train_batches=100",
    "--data.held_out_instances=2",
    "--checkpoint.every_steps=100",
]


def megabytes_at_the_end(steps: int) -> float:
    """Of all its processes: the median over the last few seconds, in which a validation's workers come and go."""
    samples = []
    with tempfile.TemporaryDirectory() as run_dir:
        flags = [f"--run_dir={run_dir}", f"--trainer.max_steps={steps}", "--trainer.log_every_n_steps=5"]
        with subprocess.Popen([*FIT, *flags], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(OSError):  # a process has just ended
                    samples.append(megabytes(process.pid, _NOT_OF_FILES))
                time.sleep(0.25)
    assert process.returncode == 0
    return median(samples[-24:-4])


def main() -> None:
    short, long = megabytes_at_the_end(STEPS), megabytes_at_the_end(10 * STEPS)
    print(f"{STEPS:,} steps: {short:,.0f} MB; {10 * STEPS:,} steps: {long:,.0f} MB: {long / short:.3f}x")


if __name__ == "__main__":
    main()
