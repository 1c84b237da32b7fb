"""`pretrain tune` from poor settings, with a fifth of the time that a full grid of the same trials takes."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.race import Rival, all_started, race, times_as_fast, warm_up
from pretrain.cluster.job import Job
from pretrain.cluster.layout import Layout
from pretrain.cluster.ranks import Rank
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.tuning import BINDING, MEMORY_FORMAT, MICRO_BATCH, THREADS, WORKERS
from pretrain.supervisor.signals import StopSignals
from pretrain.tuning.search import is_sensible, space_for
from pretrain.tuning.study import Order, Values
from pretrain.tuning.team import Team

POOR = ["--config=smoke", "--trainer.accelerator=cpu", f"--{WORKERS}=0", f"--{MICRO_BATCH}=4"]
KNOBS = (WORKERS, THREADS, MICRO_BATCH, MEMORY_FORMAT, BINDING)
TIMED_SECONDS, FINALISTS = 0.5, 2


def grid() -> list[Values]:
    """Every point of the tuner's own space, the fastest first."""
    team = Team(Job("fit", resolve(layers_from(POOR)), Layout((), 1, 1), Rank(), None), [Rank()], "fork", StopSignals())

    def trial(values: Values) -> dict:
        verdict, reports = team.run(Order(values, TIMED_SECONDS, limit_seconds=600, hang_seconds=600))
        assert verdict.kind == "finished", verdict
        return reports

    facts = trial({})["facts"]
    space = space_for(facts, KNOBS)
    points = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    return sorted((each for each in points if is_sensible(each, facts)), key=lambda values: trial(values)["pace"])


def fit_with(name: str, flags: list[str]) -> Rival:
    more = ["--run_dir=run", "--trainer.max_steps=1000000", "--data.held_out_instances=0"]
    arguments = ["-m", "pretrain", "fit", *flags, *more, "--trainer.callbacks=benchmarks.probes.Clock"]
    settings = resolve(layers_from(flags)).settings
    print(f"{name}: {', '.join(f'{knob} {flat_values(settings)[knob]}' for knob in KNOBS)}")
    return Rival(name, arguments, settings.data.global_batch_size, settings.data.num_workers)


def main() -> None:
    began = time.monotonic()
    points = grid()
    grid_seconds = time.monotonic() - began
    with tempfile.TemporaryDirectory() as folder:
        output, began = Path(folder, "tuned.yaml"), time.monotonic()
        flags = [f"--budget={grid_seconds / 5:.0f}s", f"--output={output}", f"--search={','.join(KNOBS)}"]
        subprocess.run([sys.executable, "-m", "pretrain", "tune", *POOR, *flags], check=True)
        share = (time.monotonic() - began) / grid_seconds
        print(f"the grid of {len(points)} took {grid_seconds:.0f} s, and the tuner {share:.0%} of that")
        tuned, poor = fit_with("tuned", [f"--config={output}"]), fit_with("poor", POOR)
        best = [
            fit_with(f"the grid's number {place}", [*POOR, *(f"--{knob}={values[knob]}" for knob in KNOBS)])
            for place, values in enumerate(points[:FINALISTS], 1)
        ]
        with all_started(rivals := [tuned, poor, *best]):  # as real runs, since the grid's own figures hold luck
            warm_up(rivals)
            race(rivals, turns=9, seconds=2)
    print(f"tuned: {tuned.speed()}")
    for rival in (poor, *best):
        print(f"{rival.name}: {rival.speed()}; tuned is {times_as_fast(tuned, rival)}")


if __name__ == "__main__":
    main()
