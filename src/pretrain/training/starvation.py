"""Notices that a run waits for its data."""

from pretrain.errors import counted
from pretrain.training.hardware import Hardware

_LEAST_SECONDS, _LEAST_SHARE = 10.0, 0.25


class DataWatch:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._seconds = self._waited = 0.0
        self._has_spoken = False

    def note(self, seconds: float, waited: float) -> str | None:
        """Takes each stretch of training after the first step. Gives a line to say, once."""
        self._seconds, self._waited = self._seconds + seconds, self._waited + waited
        if self._has_spoken or self._seconds < _LEAST_SECONDS:
            return None
        share, self._seconds, self._waited = self._waited / self._seconds, 0.0, 0.0
        self._has_spoken = share >= _LEAST_SHARE
        return f"note: {share:.0%} of the time goes on waiting for data. {self._remedy()}" if self._has_spoken else None

    def _remedy(self) -> str:
        cores, workers = self.hardware.cores, self.hardware.workers
        if workers < cores - 1:
            first = f"Raise data.num_workers from {workers}: a rank has {counted(cores, 'core')}."
        else:
            first = f"Ask for more than {counted(cores, 'core')} a rank."
        return (
            f"{first} If the disk is the limit, use shards or job.stage_data. `pretrain tune` finds the best settings."
        )
