"""The scores that `pretrain test` keeps with a run. Each is a file of its own, so writing one needs no lease."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from pretrain.errors import InputError
from pretrain.runs.files import make_folder, safe_write
from pretrain.runs.folder import RunFolder

EVALUATION_FORMAT = 1


@dataclass(frozen=True)
class Evaluation:
    data: str | dict[str, Any]
    """The source, as a setting gives it."""
    fingerprint: str
    limited_to: int | None
    """The number of images, where a limit on the batches left out the rest."""
    checkpoint: str
    """last, best, step-N or milestone-N."""
    step: int
    saved: float
    """The time of that checkpoint's event. After a rollback a step comes again, with other weights."""
    ema: bool
    """Whether the scores are of the moving average. If not, there may be others such as `ema_top1`."""
    settings: dict[str, Any]
    """Those of the model and its input that were not the run's own."""
    scores: dict[str, float | None]
    time: float

    def keep_in(self, folder: RunFolder) -> Path:
        """It replaces only the same test of the same weights."""
        record = {"format": EVALUATION_FORMAT, **asdict(self)}
        test = json.dumps(record | {"scores": self.scores.get("val_unreadable"), "time": None}, sort_keys=True)
        path = folder.evaluations / f"step-{self.step:08}-{hashlib.sha256(test.encode()).hexdigest()[:12]}.json"
        make_folder(path.parent)
        with safe_write(path) as file:
            file.write(f"{json.dumps(record, indent=2)}\n".encode())
        return path

    @classmethod
    def read(cls, path: Path) -> "Evaluation":
        record = json.loads(path.read_bytes())
        if record["format"] > EVALUATION_FORMAT:
            raise InputError(f"it was written by a newer pretrain (format {record['format']}). Upgrade.")
        test = cls(**{each.name: record[each.name] for each in fields(cls)})
        numbers = (test.step, test.time, test.limited_to or 0, *(each or 0 for each in test.scores.values()))
        if not (all(isinstance(each, int | float) for each in numbers) and isinstance(test.settings, dict)):
            raise TypeError
        return test
