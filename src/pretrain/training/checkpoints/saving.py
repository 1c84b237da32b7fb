"""Writes checkpoints so that no kill can damage one, and so that training does not wait for the disk."""

import copy
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pretrain.errors import RunError
from pretrain.host.accelerator import Mark, use
from pretrain.models.formats.tensor_files import read_tensor_file
from pretrain.runs.files import make_folder, safe_write
from pretrain.runs.folder import RunWriter


class SaveError(RunError):
    pass


class SafeCheckpointIO(CheckpointIO):
    """Lightning stages its file in $TMPDIR, where a kill can cut it, and is silent about a denied write."""

    def __init__(self, writer: RunWriter | None, for_gpu: bool = False) -> None:
        self.writer, self.for_gpu = writer, for_gpu

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        try:
            make_folder(path.parent)
            with safe_write(path, self.writer.check_lease if self.writer else lambda: None) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
            causes = (each.strerror for each in (error, error.__context__) if isinstance(each, OSError))
            raise SaveError(f"cannot write {path}: {next(causes, error)}. Older checkpoints are intact.") from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        """Mapped, so that a node's ranks share one copy. What would stay in use as it is must not hang on the file."""
        checkpoint = read_tensor_file(Path(path))
        checkpoint.pop("loops", None)  # StepLoop starts from the step instead
        mapped = {"state_dict": checkpoint.pop("state_dict")}
        if self.for_gpu:
            states = checkpoint.pop("optimizer_states")
            mapped["optimizer_states"] = tree_map_only(Tensor, lambda each: each if each.ndim else each.clone(), states)
        return copy.deepcopy(checkpoint) | mapped

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Snapshot:
    """A copy in host memory. Its buffers are used again, since fresh memory is slow to touch and to pin."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._buffers: dict[tuple, Tensor] = {}

    def of(self, content: Any) -> Any:
        copied = self._copy(content, (), fill=True)
        Mark(self.device).wait()
        return copied

    def reserve(self, content: Any) -> None:
        use(self.device)
        self._copy(content, (), fill=False)

    def _copy(self, value: Any, place: tuple, fill: bool) -> Any:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            buffer = self._buffers.get(place)
            if buffer is None or (buffer.shape, buffer.dtype) != (value.shape, value.dtype):
                buffer = self._buffers[place] = torch.empty(value.shape, dtype=value.dtype, pin_memory=not value.is_cpu)
            return buffer.copy_(value.detach(), non_blocking=True) if fill else buffer.zero_()
        if isinstance(value, dict):
            copied = copy.copy(value)  # keeps a state_dict's versions
            for key, part in value.items():
                copied[key] = self._copy(part, (*place, key), fill)
            return copied
        if type(value) in (list, tuple):
            return type(value)(self._copy(part, (*place, at), fill) for at, part in enumerate(value))
        return copy.deepcopy(value)


class BackgroundSaver:
    """One save at a time."""

    def __init__(self, device: torch.device) -> None:
        self.seconds: float | None = None
        """What the last save took, from its snapshot to its end."""
        self._snapshot = Snapshot(device)
        self._pending: Future | None = None
        self._reserving: Future | None = None

    @property
    def is_busy(self) -> bool:
        return self._pending is not None and not self._pending.done()

    def prepare(self, content: dict[str, Any]) -> None:
        """Get the memory for such content in the background, so that the first save is as quick as the others."""
        self._reserving = _in_a_passing_thread(self._snapshot.reserve, content)

    def start(self, content: dict[str, Any], write: Callable[[dict[str, Any]], None]) -> None:
        """Returns once the content may change again. Call `finish` first."""
        assert self._pending is None
        if self._reserving:
            self._reserving.result()
        began = time.monotonic()
        self._pending = _in_a_passing_thread(self._timed, write, self._snapshot.of(content), began)

    def finish(self) -> bool:
        """Wait for the save, and raise its error. False if there was none to wait for."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
        return pending is not None

    def close(self) -> None:
        wait([work for work in (self._reserving, self._pending) if work])

    def _timed(self, write: Callable[[dict[str, Any]], None], content: dict[str, Any], began: float) -> None:
        write(content)
        self.seconds = time.monotonic() - began


def _in_a_passing_thread(work: Callable[..., None], *arguments: Any) -> Future:
    """A thread that stays keeps its OpenMP team. With more threads than cores, all teams sleep between operations."""
    thread = ThreadPoolExecutor(1, "checkpoint")
    future = thread.submit(work, *arguments)
    thread.shutdown(wait=False)
    return future
