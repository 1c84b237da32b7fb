"""The scores that `pretrain test` keeps with a run. Each is a file of its own, so writing one needs no lease."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from pretrain.errors import refuse_newer
from pretrain.runs.breakdown import Breakdown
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

    @property
    def name(self) -> str:
        """Of its file, and of the folder with its results by class. Only the same test of the same weights has it."""
        test = json.dumps(self._record() | {"scores": self.scores.get("val_unreadable"), "time": None}, sort_keys=True)
        return f"step-{self.step:08}-{hashlib.sha256(test.encode()).hexdigest()[:12]}"

    def _record(self) -> dict[str, Any]:
        return {"format": EVALUATION_FORMAT, **asdict(self)}

    def keep_in(self, folder: RunFolder, by_class: Breakdown | None = None) -> Path:
        make_folder(folder.evaluations)
        if by_class:
            by_class.keep_in(folder.evaluations / self.name)
        with safe_write(path := folder.evaluations / f"{self.name}.json") as file:
            file.write(f"{json.dumps(self._record(), indent=2)}\n".encode())
        return path

    @classmethod
    def read(cls, path: Path) -> "Evaluation":
        record = json.loads(path.read_bytes())
        refuse_newer("it", record["format"], EVALUATION_FORMAT)
        test = cls(**{each.name: record[each.name] for each in fields(cls)})
        expected: list[tuple[Any, Any]] = [(test.data, str | dict), (test.ema, bool), (test.settings, dict)]
        expected += [(each, int | float) for each in (test.step, test.time)]
        expected += [(each, int | float | None) for each in (test.limited_to, *test.scores.values())]
        if not all(isinstance(value, kind) for value, kind in expected):
            raise TypeError
        return test
