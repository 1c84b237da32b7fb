"""Calls a function in a fresh interpreter, which is then the supervisor, as `pretrain` is on the command line.

So the caller keeps its signal handlers, streams and torch state, and may be a thread, or have used CUDA. This is not
multiprocessing's spawn, which would run the caller's script again.
"""

import codecs
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import cloudpickle

from pretrain.errors import EXIT_FINISHED, EXIT_STOPPED, InputError, suggest
from pretrain.host.process import die_with_parent, exit_at_once
from pretrain.recovery.verdicts import Verdict, silent_end, verdict_of

_FOLDER_VARIABLE = "PRETRAIN_CALL_FOLDER"
_POLL_SECONDS = 0.1
_PIPE_BYTES = 1 << 20  # the most that one holds


def call_in_child(work: Callable[[], Verdict], class_names: Iterable[str] = ()) -> Verdict:
    """The named classes of the caller's `__main__` are in that of the child and its ranks too."""
    with tempfile.TemporaryDirectory(prefix="pretrain-") as name:
        folder = Path(name)
        (folder / "classes").write_bytes(pickle.dumps({each: _pickled_class(each) for each in class_names}))
        (folder / "work").write_bytes(pickle.dumps((os.getpid(), work)))
        replaced = [each for each in ("stdout", "stderr") if getattr(sys, each) is not getattr(sys, f"__{each}__")]
        print(end="", flush=True)  # the caller's lines come first
        with subprocess.Popen(
            [sys.executable, "-P", "-u", *["-s"] * sys.flags.no_user_site, "-m", "pretrain.api.child"],
            stdout=subprocess.PIPE if "stdout" in replaced else None,  # a terminal keeps its progress bar
            stderr=subprocess.PIPE if "stderr" in replaced else None,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), _FOLDER_VARIABLE: name},
            start_new_session=True,  # or it would hear of one Ctrl-C twice, and the second means not to save
        ) as child:
            _wait_for(child, {getattr(child, each).fileno(): getattr(sys, each) for each in replaced})
        if not (folder / "verdict").exists():
            return silent_end("the process that ran the command", child.returncode)
        return pickle.loads((folder / "verdict").read_bytes())


def is_within_a_call() -> bool:
    return _FOLDER_VARIABLE in os.environ


def _pickled_class(name: str) -> bytes:
    """With its code, and the globals that it uses."""
    main = sys.modules["__main__"]
    if not hasattr(main, name):
        hint = suggest(name, dir(main)) or " Define it before the call."
        raise InputError(f"__main__.{name} is not defined in this script or notebook.{hint}")
    try:
        return cloudpickle.dumps(getattr(main, name))
    except Exception as error:
        raise InputError(
            f"{name} cannot be copied to the processes that train: {error}. Have it make that object itself, "
            "instead of using a global variable, or move the class into a file."
        ) from None


def _wait_for(child: subprocess.Popen, streams: dict[int, Any]) -> None:
    """Copies each pipe to its stream. What interrupts the caller has the run save and stop, and is then raised."""
    decoder = codecs.getincrementaldecoder(getattr(sys.__stdout__, "encoding", "utf-8"))
    decoders, interruption, has_ended = {pipe: decoder("replace") for pipe in streams}, None, False
    while not has_ended:
        try:
            while not has_ended:
                has_ended = child.poll() is not None  # not at the pipes' end: a logger's helper may hold them open
                ready: list[Any] = wait(list(decoders), 0 if has_ended else _POLL_SECONDS)
                for pipe in ready:
                    if data := os.read(pipe, _PIPE_BYTES):
                        with suppress(OSError, ValueError):  # lost output does not end a run
                            print(decoders[pipe].decode(data), end="", file=streams[pipe], flush=True)
                    else:
                        del decoders[pipe]
        except BaseException as error:
            child.send_signal(signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM)
            interruption = interruption or error
    if interruption:
        raise interruption


def answer_call() -> None:
    """In the child. If its caller is killed, it saves and stops."""
    folder = Path(os.environ[_FOLDER_VARIABLE])
    try:
        caller, work = pickle.loads((folder / "work").read_bytes())
        die_with_parent(caller, signal.SIGTERM)
        verdict = verdict_of(work, "the command")
    except KeyboardInterrupt:
        exit_at_once(EXIT_STOPPED)
    (folder / "verdict").write_bytes(pickle.dumps(verdict))
    exit_at_once(EXIT_FINISHED)


@cache
def class_of_caller(name: str) -> type:
    """In the child or a rank. It is loaded only when asked for, since that may import torch or wake CUDA."""
    classes = pickle.loads(Path(os.environ[_FOLDER_VARIABLE], "classes").read_bytes())
    if name not in classes:
        raise AttributeError(name)
    return pickle.loads(classes[name])
