"""What a run does differently since something went wrong."""

from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Remedies:
    fp32_modules: tuple[str, ...] = ()
    precision: str | None = None
    """Replaces the precision that the settings give."""
    micro_batch_limit: int | None = None
    lr_factor: float = 1.0
    skipped_data: tuple[tuple[int, int], ...] = ()
    """Stretches that the run leaves out: from which step on, and how many steps' worth."""
    worker_limit: int | None = None

    @classmethod
    def stored_in(cls, record: dict[str, Any]) -> "Remedies":
        found = cls(**record.get("remedies", {}), worker_limit=record.get("worker_limit"))
        stretches = tuple((since, length) for since, length in found.skipped_data)
        return replace(found, fp32_modules=tuple(found.fp32_modules), skipped_data=stretches)

    def as_record(self) -> dict[str, Any]:
        """The worker limit stands apart, where a release that does not know it passes over it."""
        record = asdict(self)
        limit = record.pop("worker_limit")
        return {"remedies": record} | ({"worker_limit": limit} if limit else {})

    def skipping(self, since: int, until: int) -> "Remedies":
        """The step after `since` gets the data that would have followed step `until`."""
        earlier = tuple(stretch for stretch in self.skipped_data if stretch[0] < since)
        later = sum(length for start, length in self.skipped_data if since <= start <= until)
        return replace(self, skipped_data=(*earlier, (since, until - since + later)))

    def without_those_for(self, changed: set[str]) -> "Remedies":
        """A user who changes a setting has the last word on it."""
        cleared: dict[str, dict[str, Any]] = {
            "trainer.precision": {"precision": None},
            "data.micro_batch_size": {"micro_batch_limit": None},
            "data.num_workers": {"worker_limit": None},
            "model.lr": {"lr_factor": 1.0},
        }
        return replace(self, **{name: value for key in changed for name, value in cleared.get(key, {}).items()})

    def described(self) -> list[str]:
        skipped = sum(length for _, length in self.skipped_data)
        lines = {
            f"fp32 in {', '.join(self.fp32_modules)}": self.fp32_modules,
            f"precision {self.precision}": self.precision,
            f"micro-batches of at most {self.micro_batch_limit}": self.micro_batch_limit,
            f"at most {self.worker_limit} loader workers per rank": self.worker_limit,
            f"{self.lr_factor:g} times the learning rate": self.lr_factor != 1,
            f"{skipped:,} steps' worth of data left out": skipped,
        }
        return [line for line, applies in lines.items() if applies]
