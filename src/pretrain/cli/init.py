"""`pretrain init`: writes out the configs and job scripts that came with this package or image."""

import argparse
from pathlib import Path

from pretrain.errors import EXIT_FINISHED, InputError
from pretrain.host.paths import user_path
from pretrain.settings.configs import SHIPPED_ROOT


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"pretrain {command}", description="Copy the shipped configs and job scripts into a folder, to edit them."
    )
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="the folder for configs/ and launch/; no file is replaced"
    )
    return parser


def main(command: str, arguments: list[str]) -> int:
    folder = user_path(parser_of(command).parse_args(arguments).folder)
    files = sorted(
        path for name in ("configs", "launch") for path in (SHIPPED_ROOT / name).rglob("*") if path.is_file()
    )
    differing = []
    try:
        for file in files:
            target, content = folder / file.relative_to(SHIPPED_ROOT), file.read_bytes()
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                if content.startswith(b"#!"):
                    target.chmod((mode := target.stat().st_mode) | (mode & 0o444) >> 2)
            elif target.read_bytes() != content:
                differing.append(str(target))
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. In a container it needs a --bind.") from None
    print(f"configs/ and launch/ are in {folder}")
    if differing:
        print("these differ from the shipped ones, and were not replaced. Remove them to get those:")
        print(*differing, sep="\n")
    return EXIT_FINISHED
