"""`make gpu-check`: the GPU tests, then the GPU benchmark, on the screen and in a file."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import TextIO

from benchmarks.gpu import first_gpu
from pretrain.cores import usable_cores

_GIGABYTES_A_TEST = 3
# Many tests compile at once.
_FOR_TESTS = {"PRETRAIN_TEST_PATIENCE": "400", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def run(report: TextIO, *arguments: str, **more: str) -> bool:
    env = {**os.environ, "PYTHONUNBUFFERED": "1", **more}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=env, **pipes) as process:
        for line in process.stdout:
            say(report, line.rstrip("\n"))
    return process.returncode == 0


def say(report: TextIO, line: str) -> None:
    for stream in (sys.stdout, report):
        print(line, file=stream, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to benchmarks.gpu.")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.txt"))
    options, flags = parser.parse_known_args()
    began, at_once = time.monotonic(), max(1, min(usable_cores(), first_gpu().gigabytes // _GIGABYTES_A_TEST, 14))
    with options.output.open("w") as report:
        passed = run(
            report, "pytest", "-q", "--tb=short", "-n", str(at_once), "--dist", "worksteal", "tests/gpu", **_FOR_TESTS
        )
        measured = run(report, "benchmarks.gpu", *flags)
        outcome = f"The tests {'passed' if passed else 'FAILED'}, and the benchmark {'ran' if measured else 'FAILED'}"
        say(report, f"{outcome}, in {(time.monotonic() - began) / 60:.1f} minutes. This is in {options.output}.")
    return 0 if passed and measured else 1


if __name__ == "__main__":
    sys.exit(main())
