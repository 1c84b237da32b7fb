"""The failures that a user is told about in one message, each with its exit status."""

import difflib
from collections.abc import Iterable

EXIT_FINISHED = 0
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_DIVERGED = 3
EXIT_STOPPED = 75

NETWORK_ADVICE = (
    "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to a network interface that all nodes share (`ip address` lists "
    "them), and check MASTER_ADDR. NCCL_DEBUG=INFO prints details; NCCL_IB_DISABLE=1 and NCCL_P2P_DISABLE=1 avoid "
    "broken links."
)


class RunError(Exception):
    """A failure whose message names the cause and the fix, so that it needs no traceback."""

    exit_status = EXIT_FAILED
    faulty_ranks: tuple[int, ...] = ()
    """Without their devices the run could go on."""


class InputError(RunError):
    """Settings or data that cannot be used as they are."""

    exit_status = EXIT_BAD_INPUT


class UnreadableImageError(InputError):
    """One image of a source that is otherwise sound. The message is its name, a colon and the cause."""


class DivergedError(RunError):
    """Training no longer gives finite numbers."""

    exit_status = EXIT_DIVERGED


class StoppedError(RunError):
    """A signal ended a command before it had a result."""

    exit_status = EXIT_STOPPED


class ContactError(Exception):
    """The ranks could not connect. It is no RunError, since the cause may be another rank's failure."""


def error_with(exit_status: int, message: str) -> RunError:
    """The error that another process has reported."""
    kinds = {kind.exit_status: kind for kind in (InputError, DivergedError, StoppedError)}
    return kinds.get(exit_status, RunError)(message)


def refuse_newer(what: object, version: int, known: int) -> None:
    """For a stored file, by the version of its format."""
    if version > known:
        raise InputError(f"{what} was written by a newer pretrain (format {version}). Upgrade pretrain.")


def gist_of(error: Exception) -> str:
    """One line. NCCL's first says only that it failed, and its cause follows "Last error:"."""
    first, cause = str(error).strip().partition("\n")[0], str(error).partition("Last error:")[2].strip()
    return (cause.partition("\n")[0] or first or type(error).__name__)[:300].rstrip(". ")


def nearest(wrong: str, valid: Iterable[str]) -> str | None:
    folded = {each.casefold(): each for each in valid}
    return next((folded[each] for each in difflib.get_close_matches(wrong.casefold(), folded, n=1)), None)


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence to append that offers the nearest valid name, or nothing if none is near."""
    name = nearest(wrong, valid)
    return f" Did you mean {name}?" if name else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(line: str) -> str:
    """A file's name must not steer the terminal, nor fail to encode."""
    return "".join(each if each.isprintable() or each == "\u3000" else ascii(each)[1:-1] for each in line)


def some_of(names: Iterable[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
