"""What the trials show: whether the winner gains, what limits the speed, and what another trial would cost."""

from collections.abc import Sequence
from statistics import median, median_low
from typing import NamedTuple

from pretrain.tuning.search import graph_of
from pretrain.tuning.study import Trial, Values

_LEAST_NOISE = 0.03
_LIMITING_SHARE = 0.2
_COMPILE_SECONDS = {True: 60.0, "whole": 60.0, "cuda_graphs": 60.0, "autotune": 300.0}
_CACHED_SHARE_OF_COMPILING = 0.3
_REMEDIES = {
    "data": "Give each rank more cores, or read from shards on a local disk.",
    "communication": "Give each rank more images, or try speed.gradient_compression.",
    "compute": "Only more devices, faster ones or a lower precision would help.",
}


class Gain(NamedTuple):
    ratio: float
    noise: float
    """The largest share by which runs of the same settings differed."""

    @property
    def is_real(self) -> bool:
        return self.ratio > 1 + self.noise


def gain_of(defaults: Sequence[float], winner: Sequence[float], at_first: float) -> Gain:
    """From speeds. The one that the winner was chosen for may be luck, so it counts only towards the noise."""
    spreads = (max(speeds) / min(speeds) - 1 for speeds in (defaults, [*winner, at_first]))
    return Gain(median(winner) / median(defaults), max(_LEAST_NOISE, *spreads))


def limit_of(trial: Trial) -> str:
    """From the same run's pace without its loader, and then without exchanging gradients too."""
    pace = trial.figures["pace"]
    fed = min(pace, trial.figures["pace_without_data"])
    alone = min(fed, trial.figures.get("pace_alone", fed))
    shares = {"data": 1 - fed / pace, "communication": (fed - alone) / pace}
    name = max(shares, key=shares.__getitem__)
    name = name if shares[name] >= _LIMITING_SHARE else "compute"
    exchange = f" and communication {shares['communication']:.0%}" if "pace_alone" in trial.figures else ""
    return f"{name}. Data takes {shares['data']:.0%} of the time{exchange}. {_REMEDIES[name]}"


def expected_seconds(values: Values, trials: Sequence[Trial]) -> float:
    """`trials` are those of this start, since a trial's compiled code goes with its job."""
    done = [trial for trial in trials if not trial.problem]
    same = [trial for trial in done if trial.values == values]
    usual = min(map(_without_compiling, same)) if same else median_low(map(_without_compiling, done)) if done else 0.0
    if (graph := graph_of(values)) is None:
        return usual
    if alike := [trial.figures["warm_up_seconds"] for trial in done if graph_of(trial.values) == graph]:
        return usual + (min(alike) if len(alike) > 1 else _CACHED_SHARE_OF_COMPILING * alike[0])
    compiled = [trial.figures["warm_up_seconds"] for trial in done if graph_of(trial.values)]
    return usual + max(compiled, default=_COMPILE_SECONDS[True]) * _COMPILE_SECONDS[graph[0]] / _COMPILE_SECONDS[True]


def _without_compiling(trial: Trial) -> float:
    return trial.seconds - (trial.figures["warm_up_seconds"] if graph_of(trial.values) else 0.0)
