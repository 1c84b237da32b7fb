"""Names and removes a run's checkpoints. Each function is safe to cut short, and to repeat."""

from collections.abc import Collection, Sequence
from pathlib import Path

from pretrain.runs.files import make_folder, safe_link
from pretrain.runs.folder import RunWriter


def name_newest(writer: RunWriter, step: int, best_step: int | None, is_milestone: bool) -> None:
    """Each checkpoint is whole under its step's name before this."""
    writer.link(step, writer.last)
    if best_step is not None:
        writer.link(best_step, writer.best)
    if is_milestone:
        writer.link(step, writer.milestone_at(step))


def keep_only(writer: RunWriter, steps: Collection[int]) -> None:
    writer.check_lease()
    for step in set(writer.checkpoint_steps()) - set(steps):
        writer.checkpoint_at(step).unlink(missing_ok=True)


def take_up(writer: RunWriter, start: Path, step: int) -> None:
    """Keep what an attempt starts from where a rollback finds it, wherever it came from."""
    name = writer.checkpoint_at(step) if start.parent == writer.checkpoints else writer.origin
    if start != writer.origin and not (name.exists() and name.samefile(start)):
        safe_link(start, name, writer.check_lease)


def rewind(writer: RunWriter, step: int, best_step: int | None) -> None:
    """Make that step's checkpoint the newest. Later milestones, the best and the furthest move to abandoned/."""
    later = [writer.checkpoint_at(each) for each in writer.checkpoint_steps() if each > step]
    named = [writer.milestone_at(each) for each in writer.checkpoint_steps("milestone") if each > step]
    if best_step is not None and best_step > step and writer.best.exists():
        named.append(writer.best)
    abandoned = writer.checkpoints / "abandoned"
    for path in named + later[-1:]:
        make_folder(abandoned)
        if not (abandoned / path.name).exists():  # the first had the unaltered data and rate
            safe_link(path, abandoned / path.name, writer.check_lease)
    for path in sorted(abandoned.glob(f"step-{'[0-9]' * 8}.ckpt"))[:-1]:
        path.unlink()
    if writer.milestone_at(step).exists():
        take_up(writer, writer.milestone_at(step), step)
    writer.check_lease()
    if writer.checkpoint_at(step).exists():
        writer.link(step, writer.last)
    else:
        writer.last.unlink(missing_ok=True)
    for path in named + later[::-1]:
        path.unlink()


def set_aside(writer: RunWriter, damaged: Sequence[Path]) -> None:
    """Under all their names. The newest stays as damaged.ckpt."""
    names = [writer.last, writer.best, *map(writer.milestone_at, writer.checkpoint_steps("milestone"))]
    links = [name for name in names if name.exists() and any(map(name.samefile, damaged))]
    if damaged:
        safe_link(damaged[0], writer.checkpoints / "damaged.ckpt", writer.check_lease)
    for path in (*links, *damaged):
        path.unlink(missing_ok=True)
