"""What to say about a key that is no setting."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pretrain.errors import suggest
from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.tables import TABLE_OPTIONS, has_table_options, problems_of
from pretrain.settings.trainer import REFUSED

# What other trainers call them. The nearest spelling would be a valid setting that means something else.
_OTHER_NAMES = {
    "data.global_batch_size": ("batch_size", "batch"),
    "model.lr": ("learning_rate", "base_lr"),
    "trainer.max_epochs": ("epochs", "num_epochs"),
    "trainer.max_steps": ("steps", "num_steps"),
    "seed_everything": ("seed",),
    "data.image_size": ("img_size", "input_size"),
    "data.num_workers": ("workers",),
    "run_dir": ("output", "output_dir", "resume"),
}
_LIGHTNINGS_CLASSES = ("trainer.callbacks", "trainer.logger", "trainer.profiler")
SOURCES = ("data.train", "data.val", "data.test", "predict.images")


def why_unknown(key: str, value: Any) -> str | None:
    """None if it is harmless."""
    section, _, name = key.rpartition(".")
    if key in SECTIONS:
        return None if value is None and key != "data.augment" else _not_a_section(key)
    if section == "trainer" and name in REFUSED:
        harmless, instead = REFUSED[name]
        return None if value in (harmless, None) else f"{key} cannot be honoured. {instead}"
    return _no_such_setting(key)


def strays_in(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """For a setting that takes a class_path: each key that cannot stand beside one, and the problem."""
    if key in SOURCES and has_table_options(value):
        yield from ((name, f"{key}.{name} {problem}") for name, problem in problems_of(value))
        if not value.get("table"):
            yield next(iter(value)), f"{key}.{next(iter(value))} is for a table. Name one as {key}."
        return
    known = ["class_path", "init_args", *["dict_kwargs"] * (key in _LIGHTNINGS_CLASSES)]
    for spec in (value if isinstance(value, list) else [value]) if key in (*SOURCES, *_LIGHTNINGS_CLASSES) else ():
        for name in spec if isinstance(spec, dict) else ():
            if name not in known:
                fix = suggest(name, known) or " A class's arguments belong under init_args."
                if key in SOURCES and "class_path" not in spec:
                    fix += f" A table takes {', '.join(TABLE_OPTIONS)}."
                yield name, f"{key} takes a class_path and init_args, not {name}.{fix}"


@cache  # the runs of a grid share their mistakes
def _no_such_setting(key: str) -> str:
    spelt = key.replace("-", "_")
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == spelt.rpartition(".")[2]]
    elsewhere = elsewhere or [known for known, names in _OTHER_NAMES.items() if spelt.rpartition(".")[2] in names]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggest(spelt, [*KEYS, *SECTIONS, "config", "extends"])
    return f"there is no setting {key}.{hint or ' `pretrain fit --help` lists them all.'}"


def _not_a_section(key: str) -> str:
    example = next(known for known in KEYS if known.startswith(f"{key}."))
    return f"{key} is a group of settings, such as {example}, and takes no value of its own."
