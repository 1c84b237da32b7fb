"""Pixels are a stored format: a resumed run must see the same data, on whichever CPU."""

import json
import os
import subprocess
import sys

import numpy as np

from tests.commands import PATIENCE_SECONDS, ROOT
from tests.formulas.pixels import NAMES, checksum_of

PIXELS = {
    "visualatom-1k": 2576450753,
    "visualatom-1k-v2": 3040702550,
    "visualatom-1k-v3": 3528715598,
    "visualatom-1k-v4": 3634603463,
    "visualatom-1k-v5": 3627246029,
    "visualatom-1k-v6": 2768068187,
    "rcdb-1k": 167864086,
    "fractaldb-1k": 1218243328,
    "exfractaldb-1k": 3513189867,
    "ofdb-1k": 4207379253,
    "ofdb-1k-plain": 4207379253,
    "ofdb-1k-texture": 3107433595,
    "ofdb-1k-3d": 2693557453,
    "visualatom-1k-freq2-20": 3669639451,
    "visualatom-1k-freq2-40": 3778003277,
    "visualatom-1k-rings60-200": 3687536566,
    "visualatom-1k-instance-freq": 3316251414,
    "visualatom-1k-instance-vertices": 3627246029,
    "visualatom-1k-amplitude": 2933464132,
}


def test_pixels_never_change():
    assert {name: checksum_of(name) for name in NAMES} == PIXELS


def test_a_cpu_without_vector_extensions_finds_the_same_classes_and_draws_the_same_pixels(tmp_path):
    plain_cpu = {
        "NUMBA_CPU_NAME": "generic",
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ())),
        "PRETRAIN_CACHE": str(tmp_path),
    }
    command = [sys.executable, "-m", "tests.formulas.pixels"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | plain_cpu, timeout=PATIENCE_SECONDS)
    assert json.loads(printed.splitlines()[-1]) == PIXELS
