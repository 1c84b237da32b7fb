"""The run's own TensorBoard: one curve across attempts, without what was rolled back."""

import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import simplejpeg
from lightning.fabric.utilities.logger import _convert_json_serializable, _convert_params, _flatten_dict
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import FileWriter, SummaryWriter
from torch.utils.tensorboard.summary import hparams

from pretrain.runs.files import Appender, make_folder, safe_write
from pretrain.settings.yaml_text import dump_yaml

_MOST_PNG_PIXELS = 200_000
_BLANK = "obsolete_old_style_histogram"


class RunBoard(TensorBoardLogger):
    """Its files are open to the run's group, and no failed write raises."""

    def __init__(self, folder: Path, first_step: int) -> None:
        super().__init__(folder, "", "")
        self.folder, self.first_step = folder, first_step

    def open(self) -> None:
        """On the rank that writes."""
        self._experiment = _Summaries(_EventFile(self.folder, self.first_step))

    @rank_zero_only
    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        self.hparams = _convert_params(self.hparams) | _convert_json_serializable(_convert_params(params))
        # Only the values: with the other two summaries, the HParams tab would show no metric but those named here.
        values = hparams(self._sanitize_params(_flatten_dict(self.hparams)), {})[1]
        self.experiment.file.add_summary(values)
        with suppress(OSError), safe_write(self.folder / self.NAME_HPARAMS_FILE) as file:
            file.write(dump_yaml(self.hparams).encode(errors="backslashreplace"))

    @rank_zero_only
    def save(self) -> None:
        self.experiment.flush()


class _EventFile(FileWriter):
    """TensorBoard's own writes in a thread that one error ends for good. This holds events until there is room."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self.folder = folder
        self._file = Appender(folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}")
        self._records = RecordWriter(self._file)
        self.add_event(Event(file_version="brain.Event:2"))
        # Hide what earlier attempts logged past this one's checkpoint. TensorBoard's default loader drops a tag's
        # later points only when that tag comes again, so each gets a value that no loader shows.
        newest = {value.tag: (step, value.HasField(_BLANK)) for step, value in _values_in(folder)}
        lost = [Summary.Value(tag=tag, **{_BLANK: b""}) for tag, (step, _) in newest.items() if step > first_step]
        self.add_event(Event(summary=Summary(value=lost)), first_step + 1)
        self.shown = {tag for tag, (step, is_blank) in newest.items() if step <= first_step and not is_blank}
        # The loader of --load_fast=false needs this instead.
        self.add_event(Event(session_log=SessionLog(status=SessionLog.START)), first_step + 1)
        self.flush()

    def get_logdir(self) -> str:
        return str(self.folder)

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        event.wall_time, event.step = walltime or time.time(), int(step or 0)
        self._records.write(event.SerializeToString())

    def flush(self) -> None:
        with suppress(OSError):
            make_folder(self.folder)
            self._file.flush()

    close = flush


class _Summaries(SummaryWriter):
    def __init__(self, file: _EventFile) -> None:
        self.file = file
        super().__init__(file.get_logdir())

    def _get_file_writer(self) -> Any:
        self.all_writers = self.all_writers or {self.file.get_logdir(): self.file}  # type: ignore[assignment]
        return self.file


def add_mark(board: SummaryWriter, number: int, text: str, step: int) -> None:
    """Each has a tag of its own. Within a tag, TensorBoard keeps one text for a step, and none at later steps."""
    tag = f"interventions/{number + 1:03}"
    if not (isinstance(board, _Summaries) and f"{tag}/text_summary" in board.file.shown):
        board.add_text(tag, f"    {text}", step)  # indented, Markdown leaves it as it is


def add_sheet(board: SummaryWriter, tag: str, sheet: Tensor, step: int) -> None:
    """Of uint8. A large one as JPEG: as PNG, with TensorBoard's checksum in Python, it holds up a start by a second."""
    _, height, width = sheet.shape
    if height * width <= _MOST_PNG_PIXELS:
        board.add_image(tag, sheet, step)
        return
    encoded = simplejpeg.encode_jpeg(sheet.permute(1, 2, 0).contiguous().numpy(), quality=90)
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=encoded)
    board._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)


def _values_in(folder: Path) -> Iterator[tuple[int, Any]]:
    """With their steps. TensorBoard's own reader sums checksums in Python, which is slow for a long run."""
    for path in sorted(folder.glob("*tfevents*")):
        with suppress(Exception):  # a kill may have cut it short, which struct or protobuf finds
            records, at = path.read_bytes(), 0
            while at < len(records):
                (length,) = struct.unpack_from("<Q", records, at)
                event = Event.FromString(records[at + 12 : at + 12 + length])
                yield from ((event.step, value) for value in event.summary.value)
                at += length + 16
