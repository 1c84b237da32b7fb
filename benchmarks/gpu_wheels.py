"""`make gpu-wheels`: collects what `make gpu-check` needs on an offline node that has torch, timm and Lightning."""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

_ON_THE_NODE = {"torch", "torchvision", "timm", "lightning", "numpy", "pillow", "setuptools"}
_WITH_THOSE = {"huggingface-hub", "jinja2", "pyyaml", "safetensors", "torchmetrics"}
_LARGE = {"numba", "opencv-python-headless"}
_FOR_TESTS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]


def requirements(large: bool) -> list[str]:
    listed = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]["dependencies"]
    left_out = _ON_THE_NODE | _WITH_THOSE | (set() if large else _LARGE)
    return [each for each in listed if re.split(r"[^\w-]", each)[0] not in left_out] + _FOR_TESTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=platform.python_version(), help="the node's version, such as 3.12")
    parser.add_argument("--machine", default=platform.machine(), help="the node's `uname -m`")
    parser.add_argument("--large", action="store_true", help="numba and OpenCV too")
    options = parser.parse_args()
    if options.folder.exists():
        sys.exit(f"error: {options.folder} exists. Remove it to collect anew.")
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--python-version={options.python}", *(f"--platform={tag}_{options.machine}" for tag in tags)]
    with tempfile.TemporaryDirectory(dir=options.folder.parent) as scratch:
        draft = Path(scratch, "wheels")
        if subprocess.run([*command, "--dest", draft, *requirements(options.large)]).returncode:
            sys.exit("error: pip could not collect them. Run this where there is a network.")
        for wheel in draft.iterdir():
            if wheel.name.partition("-")[0].lower() in _ON_THE_NODE:  # torch was built against the node's own
                wheel.unlink()
        sizes = [wheel.stat().st_size for wheel in draft.iterdir()]
        draft.rename(options.folder)
    print(f"{len(sizes)} wheels for Python {options.python}, {sum(sizes) / 1e6:.0f} MB, are in {options.folder}/.")


if __name__ == "__main__":
    main()
