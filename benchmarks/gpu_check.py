"""`make gpu-check`: a real run, then the GPU tests, then the GPU benchmark, on the screen and in a file."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from pretrain.host.process import usable_cores

_GIGABYTES_A_TEST = 3
# Many tests compile at once.
_FOR_TESTS = {"PRETRAIN_TEST_PATIENCE": "400", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


class Part(NamedTuple):
    name: str
    command: list[str]
    """What follows `python`."""
    limit_seconds: float
    env: dict[str, str] | None = None


def run_all(parts: list[Part], report: TextIO) -> bool:
    """A part that fails or hangs does not stop the others."""
    outcomes = []
    for part in parts:
        say(report, f"== {part.name}")
        began = time.monotonic()
        outcomes.append(f"{run(part, report):9}{part.name}, in {time.monotonic() - began:.0f} s")
        say(report, outcomes[-1])
    say(report, "\n".join(["== summary", *outcomes]))
    return all(each.startswith("passed") for each in outcomes)


def run(part: Part, report: TextIO) -> str:
    env = {**os.environ, "PYTHONUNBUFFERED": "1", **(part.env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen([sys.executable, *part.command], env=env, start_new_session=True, **pipes) as process:
        relay = threading.Thread(
            target=lambda: [say(report, line.rstrip("\n")) for line in process.stdout], daemon=True
        )
        relay.start()
        try:
            return "FAILED" if process.wait(part.limit_seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "TOO SLOW"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            relay.join(5)


def say(report: TextIO, line: str) -> None:
    for stream in (sys.stdout, report):
        print(line, file=stream, flush=True)


def parts_of(run_dir: str, rehearse: bool, benchmark_flags: list[str]) -> list[Part]:
    pretrain = ["-m", "tests.second_device.cli" if rehearse else "pretrain"]
    short = ["--trainer.max_steps=2", "--data.global_batch_size=4", "--trainer.limit_val_batches=1"]
    first = ["fit", "--config=first/gpu-smoke", f"--run_dir={run_dir}", "--restart.max_times=0", "--time_limit=150"]
    first += short if rehearse else ["--trainer.max_steps=100"]
    tests = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--dist=worksteal",
        "tests/gpu",
        "-m",
        "not gpu" if rehearse else "gpu",
    ]
    benchmark = ["-m", "benchmarks.gpu", *benchmark_flags]
    parts = [
        Part("ViT-Tiny trains, validates and saves", [*pretrain, *first], 180),
        Part("the node's checks", [*pretrain, "doctor"], 90),
        Part("the tests", [*tests, "-n", str(_tests_at_once())], 900, _FOR_TESTS),
        Part("ViT-B beside timm", [*benchmark, "--only=end_to_end"], 600),
        Part("the cost of a promotion and of a step", [*benchmark, "--only=overheads"], 600),
        Part("Muon, smaller images, and compiling whole", [*benchmark, "--only=fast"], 600),
    ]
    return parts[:3] if rehearse else parts


def _tests_at_once() -> int:
    """Asked without torch, whose import would delay the first result."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        gigabytes = min(map(int, subprocess.check_output(query, timeout=20).split())) >> 10
        return max(1, min(usable_cores(), gigabytes // _GIGABYTES_A_TEST, 14))
    return min(usable_cores(), 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to benchmarks.gpu.")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.txt"))
    parser.add_argument("--rehearse", action="store_true", help="without a GPU: on the tests' second device")
    parser.add_argument("--only", choices=("end_to_end", "overheads", "fast"), help="just this part of the benchmark")
    options, flags = parser.parse_known_args()
    with options.output.open("w") as report, tempfile.TemporaryDirectory() as run_dir:
        parts = parts_of(run_dir, options.rehearse, flags)
        if options.only:
            parts = parts[:3] + [part for part in parts[3:] if f"--only={options.only}" in part.command]
        passed = run_all(parts, report)
    print(f"This is in {options.output}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
