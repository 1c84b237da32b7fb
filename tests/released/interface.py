"""Every name that a user's config, script or program may hold, one a line. docs/formats.md promises to keep them."""

import argparse
import inspect
import pkgutil
import re
import subprocess

from pretrain.campaign.fields import CAMPAIGN_KEYS, ROW_KEYS
from pretrain.cli.completion import whole_parser
from pretrain.data.public import PUBLIC_SETS
from pretrain.formulas import NAMED_FORMULAS
from pretrain.settings.configs import SHIPPED_CONFIGS, names_in
from pretrain.settings.keys import KEYS
from pretrain.settings.values import words_of
from tests.commands import ROOT


def interface():
    return {
        *_commands(whole_parser(), "pretrain"),
        *(f"setting {key.name} {word}".strip() for key in KEYS.values() for word in ["", *words_of(key.hint)]),
        *(f"config {name}" for name in names_in(SHIPPED_CONFIGS)),
        *(f"source {name}" for name in [*NAMED_FORMULAS, *PUBLIC_SETS]),
        *(f"campaign {key}" for key in CAMPAIGN_KEYS),
        *(f"campaign row {key}" for key in ROW_KEYS),
        *_scripts(),
        *(line for name in public_python_names() for line in _python(name)),
    }


def public_python_names():
    section = (ROOT / "docs/formats.md").read_text().partition("## Public Python names")[2]
    rows = re.findall(r"^\| `(pretrain[\w.]*)` \|([^|]+)\|", section, re.MULTILINE)
    return [f"{module}:{name}" for module, names in rows for name in re.findall(r"`([\w.]+)`", names)]


def _commands(parser, words):
    yield words
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _commands(subparser, f"{words} {name}")
        for flag in action.option_strings:
            if flag[2:] not in KEYS and action.dest != "help":
                yield from (f"{words} {flag} {word}".strip() for word in ["", *(action.choices or ())])


def _scripts():
    for path in (*ROOT.glob("launch/[a-z]*.*"), *ROOT.glob("launch/sites/*")):
        yield str(path.relative_to(ROOT))
    for flag in re.findall(r"[ |]--[a-z_]+(?=[ )])", (ROOT / "launch/submit.sh").read_text().partition("\nEND")[0]):
        yield f"launch/submit.sh {flag.strip()}"
    settings = ". launch/lib/site.sh; echo ${SITE_SETTINGS[@]}"
    for name in subprocess.check_output(["bash", "-c", settings], cwd=ROOT, text=True).split():
        yield f"site {name}"
    manual = "".join(path.read_text() for path in ROOT.glob("docs/**/*.md"))
    code = "".join(path.read_text() for path in (*ROOT.glob("launch/**/*.*"), *ROOT.glob("src/**/*.py")))
    yield from (f"variable {name}" for name in re.findall(r"PRETRAIN_[A-Z_]+", manual) if name in code)


def _python(name):
    """An argument that can be given by its place is listed with it."""
    yield f"python {name}"
    thing = pkgutil.resolve_name(name)
    if callable(thing) and not (isinstance(thing, type) and issubclass(thing, Exception)):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            yield f"python {name} {each.name}" + f" at {place}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
