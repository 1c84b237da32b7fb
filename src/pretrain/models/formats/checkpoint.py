"""Finds and opens our own checkpoints."""

from pathlib import Path
from typing import Any

from pretrain.errors import InputError, refuse_newer, some_of
from pretrain.host.paths import missing_path
from pretrain.models.formats.stored import (
    TEACHER_OF,
    CheckpointFile,
    OwnCode,
    StoredWeights,
    beside_the_network,
    is_state_dict,
    under,
)
from pretrain.models.formats.tensor_files import DamagedCheckpointError, read_tensor_file
from pretrain.runs.folder import RunFolder

CHECKPOINT_FORMAT = 1
RECORD = "pretrain"
"""The key, beside Lightning's, of what says how the weights came about."""
OWN_CODE = "pretrain_own_code"
"""The key of an `OwnCode`, in the checkpoints of a run that has some."""
BACKBONE = "pretrain_backbone"
"""The key of a module's path, in the checkpoints of a run that gives that module in place of its network."""
_RECORD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("settings", "scores", "vitals", "remedies"), dict),
    "format": int,
    "classes": list,
    "total_steps": int,
    "owes_validation": bool,
    "train_fingerprint": str,
}


def is_ours(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get(RECORD), dict) and "format" in content[RECORD]


class Checkpoint:
    def __init__(self, path: Path, verify: bool = False, content: Any = None) -> None:
        """Give `content` if the file has been read already."""
        self.path = path
        self.content = read_tensor_file(path, verify) if content is None else content
        if not is_ours(self.content):
            raise InputError(
                f"{path} is not a checkpoint that pretrain wrote. Give a run folder or one of its files. "
                "Other weights go in model.init_from."
            )
        self.record: dict[str, Any] = self.content[RECORD]
        if isinstance(self.record["format"], int):
            refuse_newer(path, self.record["format"], CHECKPOINT_FORMAT)
        if part := _misshapen_part(self.content):
            raise DamagedCheckpointError(f"{path} is damaged: its {part} is not as pretrain writes it.")
        self.step: int = self.content["global_step"]

    @classmethod
    def find(cls, name: str, key: str, step: str | int = "last", verify: bool = True) -> "Checkpoint":
        """A checkpoint file, or the last, the best or a step's checkpoint of a run folder."""
        path = Path(name)
        if not path.exists():
            raise missing_path(f"{key}:", path)
        if path.is_dir():
            return cls(_checkpoint_in(RunFolder(path), key, step), verify)
        if step != "last":
            raise InputError(f"{key}: {path} is one checkpoint. To choose the step {step}, give its run folder.")
        return cls(path, verify)

    def weights(self) -> StoredWeights:
        state, backbone = self.content["state_dict"], self.content.get(BACKBONE)
        prefix = f"{backbone or 'network'}."
        return StoredWeights(
            origin=f"{TEACHER_OF * bool(backbone)}{self.path} (step {self.step:,})",
            tensors=under(prefix, state),
            student=under("network.", state) if backbone else None,
            average=under("ema.", state) or None,
            settings=self.record["settings"],
            classes=list(map(str, self.record["classes"])),
            is_multi_label=bool(self.record.get("multi_label")),
            train_fingerprint=self.record["train_fingerprint"],
            record=self.record,
            checkpoint=CheckpointFile(self.path, self.step),
            extras={name: each for name, each in beside_the_network(state).items() if not name.startswith(prefix)},
            own_code=OwnCode.stored_in(self.content.get(OWN_CODE)),
        )


def _misshapen_part(content: dict[str, Any]) -> str | None:
    if not isinstance(content.get("global_step"), int):
        return "global_step"
    if not is_state_dict(content.get("state_dict")):
        return "state_dict"
    return next((name for name, kind in _RECORD_TYPES.items() if not isinstance(content[RECORD].get(name), kind)), None)


def _checkpoint_in(run: RunFolder, key: str, step: str | int) -> Path:
    if not run.last.exists():
        raise InputError(f"{key}: there is no {run.last}. Give the run_dir of a run that has saved a checkpoint.")
    if step == "last":
        return run.last
    if step == "best":
        if not run.best.exists():
            raise InputError(f"{key}: {run.path} has not been validated, so it has no best checkpoint. Take the last.")
        return run.best
    kept = {each: run.annealed_at(each) for each in run.checkpoint_steps("annealed")}
    kept |= {each: run.milestone_at(each) for each in run.checkpoint_steps("milestone")}
    kept |= {each: run.checkpoint_at(each) for each in run.checkpoint_steps()}
    if step not in kept:
        steps = some_of(map(str, sorted(kept, reverse=True)), most=12) or "last"
        raise InputError(f"{key}: {run.path} has no checkpoint of step {step}. Choose from: {steps}.")
    return kept[int(step)]
