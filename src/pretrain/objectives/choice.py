"""From the settings to the objective, and to the views that it trains on."""

from torch import nn

from pretrain.augment.views import Views, build_views
from pretrain.errors import InputError
from pretrain.objectives.classify import Classify
from pretrain.objectives.objective import Objective
from pretrain.settings.class_paths import import_class, instantiate, named_by, naming_the_line
from pretrain.settings.schema import Settings

_KEY = "objective.class_path"
_BUILT_IN: dict[str, type[Objective]] = {"classify": Classify}


def objective_class(settings: Settings) -> type[Objective]:
    chosen = settings.objective
    return import_class(chosen.class_path, (Objective,), _KEY) if chosen.class_path else _BUILT_IN[chosen.name]


def build_objective(settings: Settings, network: nn.Module, classes: int) -> Objective:
    kind, chosen = objective_class(settings), settings.objective
    if not chosen.class_path:
        return kind(network, settings)
    spec = {"class_path": chosen.class_path, "init_args": chosen.init_args}
    offered = named_by(kind, classes=classes)
    with naming_the_line(f"{_KEY}: cannot make {kind.__name__}", "Its constructor must take network and settings"):
        objective: Objective = instantiate(spec, (Objective,), _KEY, network=network, settings=settings, **offered)
    if "settings" not in vars(objective):
        raise InputError(f"the constructor of {kind.__name__} must call super().__init__(network, settings).")
    return objective


def views_for(settings: Settings) -> Views:
    kind = objective_class(settings)
    with naming_the_line("the views fail on a grey picture", "Give a subclass of pretrain.augment.views.Views"):
        return build_views(settings.data, kind.views, kind.classifies)
