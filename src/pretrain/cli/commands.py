"""The commands of `pretrain`."""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    """In this package. It has `main(command, arguments)`, and is imported only when it is called."""
    summary: str | None
    """None keeps it out of the help."""


COMMANDS = {
    "fit": Command("train", "Start a run, or continue it"),
    "validate": Command("train", "Score weights on data.val"),
    "test": Command("train", "Score weights on data.test"),
    "predict": Command("train", "Write the likeliest classes, or features, of images as CSV"),
    "export": Command("export", "Write a run's model for timm and the Hugging Face hub"),
    "status": Command("runs", "Show how runs are doing"),
    "stop": Command("runs", "Have a run save and stop"),
    "report": Command("report", "Put runs' results in a table, or on a page with their curves"),
    "campaign": Command("campaign", "Check, run, watch or cancel a table of runs"),
    "data": Command("data", "Check, preview, index, shard or render a source"),
    "tune": Command("tune", "Find the fastest settings for a run on this hardware"),
    "doctor": Command("doctor", "Check this node, and say how to fix what fails"),
    "init": Command("init", "Write configs/ and launch/ into a folder"),
    "completion": Command("completion", "Print the script that completes commands in bash or zsh"),
    "job": Command("job", None),  # for the scripts in launch/
}
