"""From the settings to the objective, and to the views that it trains on."""

import torch
from torch import nn

from pretrain.augment.views import Views, build_views
from pretrain.errors import InputError
from pretrain.models.network import network_for
from pretrain.objectives.classify import Classify
from pretrain.objectives.dino import Dino
from pretrain.objectives.distill import Distill
from pretrain.objectives.mae import Mae
from pretrain.objectives.objective import Objective
from pretrain.objectives.simmim import SimMim
from pretrain.objectives.teacher import open_teacher
from pretrain.settings.class_paths import import_class, instantiate, named_by, naming_the_line
from pretrain.settings.schema import Settings

_KEY = "objective.class_path"
_BUILT_IN: dict[str, type[Objective]] = {
    "classify": Classify,
    "distill": Distill,
    "mae": Mae,
    "simmim": SimMim,
    "dino": Dino,
}


def objective_class(settings: Settings) -> type[Objective]:
    chosen = settings.objective
    return import_class(chosen.class_path, (Objective,), _KEY) if chosen.class_path else _BUILT_IN[chosen.name]


def build_objective(settings: Settings, network: nn.Module, classes: int) -> Objective:
    """A constructor gets `classes` and `teacher` if it names them."""
    kind, chosen = objective_class(settings), settings.objective
    given = {"network": network, "settings": settings, **named_by(kind, classes=classes)}
    if named_by(kind, teacher=None):
        with torch.random.fork_rng(devices=[]):  # so that the first weights depend on the seed alone
            given["teacher"] = open_teacher(settings)
    elif chosen.teacher:
        raise InputError(f"{chosen.title} takes no objective.teacher. Drop it, or set objective.name to distill.")
    if not (chosen.class_path or chosen.init_args):
        return kind(**given)
    key = _KEY if chosen.class_path else "objective.init_args"
    spec = {"class_path": chosen.class_path or f"{kind.__module__}.{kind.__name__}", "init_args": chosen.init_args}
    with naming_the_line(f"{key}: cannot make {kind.__name__}", "Its constructor must take network and settings"):
        objective: Objective = instantiate(spec, (Objective,), key, **given)
    if "settings" not in vars(objective):
        raise InputError(f"the constructor of {kind.__name__} must call super().__init__(network, settings).")
    return objective


def scored_classes(settings: Settings, classes: list[str]) -> list[str]:
    """Those that a validation's labels must be among. Empty if nothing will read its labels."""
    return (
        classes if settings.objective.title == "classify" or settings.objective.class_path or settings.metrics else []
    )


def views_of(objective: Objective | type[Objective], settings: Settings) -> Views:
    with naming_the_line("the views fail on a grey picture", "Give a subclass of pretrain.augment.views.Views"):
        return build_views(settings.data, objective.views, objective.classifies, objective.masking)


def views_for(settings: Settings) -> Views:
    """Without a run. Masks and crops follow the patches, so an objective that does not classify needs its network."""
    kind = objective_class(settings)
    if kind.classifies:
        return views_of(kind, settings)
    if not settings.model.arch:
        raise InputError(f"the views of {settings.objective.title} depend on the model's patch size. Give model.arch.")
    return views_of(build_objective(settings, network_for(settings, 0), classes=1), settings)
