"""Tries a module on blank images before a run: what it costs, and whether a user's own parts can be honoured."""

import inspect
from contextlib import AbstractContextManager
from functools import partial
from typing import cast

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from pretrain.data.batch import Batch
from pretrain.errors import InputError, some_of
from pretrain.metrics.scorer import Scorer
from pretrain.models.cost import Cost, evaluating, measure_cost, measure_pass
from pretrain.objectives.classify import Classify
from pretrain.objectives.objective import terms_of
from pretrain.settings.class_paths import naming_the_line
from pretrain.settings.data import AUTO, Sides
from pretrain.training.modules import Pretraining
from pretrain.training.resizing import smaller_sizes

_OWN_DATA = "Give data.train or data.val a class_path of your own instead"
_CANNOT_HONOUR = {
    "train_dataloader": _OWN_DATA,
    "val_dataloader": _OWN_DATA,
    "test_dataloader": _OWN_DATA,
    "transfer_batch_to_device": "Use on_after_batch_transfer, or data.views",
}
_LEAST_GROWTH = 2
"""Of a summed loss, from 2 images to 8."""


def cost_of(module: Pretraining) -> Cost:
    """Also proves that the model can take these images."""
    try:
        smaller = tuple((size, _cost_at(module, size)) for size in smaller_sizes(module))
    except InputError as error:
        _cost_at(module, module.settings.data.sides)  # the fault may have nothing to do with the size
        if module.settings.data.start_image_size != AUTO:
            raise InputError(f"data.start_image_size: {error}") from None
        smaller = ()
    return _cost_at(module, module.settings.data.sides)._replace(smaller=smaller)


def _cost_at(module: Pretraining, size: Sides) -> Cost:
    trained = (each for name, each in module.named_parameters() if not name.startswith("ema."))
    model, loader_bytes = module.scored_model(), module.views_at(size).bytes_per_image
    if type(module.objective) is Classify:  # whose loss costs next to nothing
        cost = measure_cost(model, module.settings.data.channels, size)
    else:
        with _blaming(module.objective):
            batches = (module.blank_batch(count, size) for count in (1, 2))
            one, two = (measure_pass(module, partial(module.objective, model, batch)) for batch in batches)
        # Without what is kept once for any batch, such as DINO's normalised prototypes.
        cost = one._replace(activation_bytes_per_image=two.activation_bytes_per_image - one.activation_bytes_per_image)
    return cost._replace(parameters=sum(map(torch.numel, trained)), loader_bytes_per_image=loader_bytes)


def check(module: Pretraining) -> list[str]:
    """Refuses what a run would otherwise ignore, or get wrong. Returns notes for the plan."""
    _check_subclass(module)
    if not module.objective.classifies and module.settings.model.linear_probe:
        raise InputError("model.linear_probe trains the network's head, and this objective gives it none. Drop it.")
    notes = []
    settings = module.settings
    of_a_head = settings.data.augment.in_effect().mixes or settings.model.changed(["loss", "z_loss"])
    if of_a_head and not module.objective.classifies:
        notes.append("this objective does not classify, so mixup, CutMix and model.loss are ignored")
    if left_out := module.views.left_out:
        notes.append(f"these augmentations are left out, since they assume 8-bit RGB: {', '.join(left_out)}")
    if type(module.objective) is not Classify:
        with torch.no_grad(), evaluating(module):
            notes += _check_objective(module)
    check_validation(module)
    return notes


def weigh_classes(module: Pretraining, weights: np.ndarray) -> None:
    objective = module.objective
    is_built_in = isinstance(objective, Classify) and type(objective).summed_loss is Classify.summed_loss
    if not is_built_in or module.overrides("summed_loss") or module.overrides("training_step"):
        raise InputError("data.balance weight is for the built-in loss of classify. With another, set it to sample.")
    cast(Classify, objective).weigh_classes(torch.from_numpy(weights))


def _check_subclass(module: Pretraining) -> None:
    name = type(module).__name__
    for hook, fix in _CANNOT_HONOUR.items():
        if is_overridden(hook, module):
            raise InputError(f"{name}.{hook} would not be used, since pretrain loads the batches itself. {fix}.")
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        raise InputError(f"{name}.training_step cannot take dataloader_iter. Take one batch.")
    if not module.objective.classifies and module.overrides("forward"):
        raise InputError(f"{name}.forward would not be used by this objective. Move it into the objective.")
    if not isinstance(module.objective, Classify) and module.overrides("summed_loss"):
        raise InputError(f"{name}.summed_loss would not be used by this objective. Move it into the objective.")


def _check_objective(module: Pretraining) -> list[str]:
    objective, name = module.objective, type(module.objective).__name__
    if any(each is module.network for each in objective.modules()):
        raise InputError(f"{name} keeps the network, which would be saved twice. Use the one that forward is given.")
    before, losses = {key: value.clone() for key, value in objective.state_dict().items()}, []
    for count in (2, 8):
        with _blaming(objective):
            terms = terms_of(objective(module.scored_model(), module.blank_batch(count)))
        if not (terms and all(isinstance(term, torch.Tensor) for term in terms.values())):
            raise InputError(f"{name}.forward must return the loss as a tensor, or a dict of named tensors.")
        losses.append({key: abs(term.sum().item()) for key, term in terms.items()})
    after = objective.state_dict()
    if changed := [key for key, value in before.items() if not torch.allclose(value, after[key], 0, 0, True)]:
        raise InputError(
            f"{name}.forward changes {some_of(changed)}, but it may be run twice on a batch, to find the cause of a "
            "NaN. Do that in after_step."
        )
    few, many = losses
    return [
        f"warning: {name}'s {key} does not grow with the batch, so it looks like a mean. Return the sum over the images"
        for key in few
        if 0 < many.get(key, 0) < _LEAST_GROWTH * few[key]
    ]


@torch.no_grad()
def check_validation(module: Pretraining) -> None:
    """On a batch as validation makes it: unmixed, and for a classifier without the named views."""
    if type(module.objective) is Classify and not module.settings.metrics:
        return
    blank = module.blank_batch(3)  # a tensor of two rows would pass for evaluate's pair
    batch = Batch(blank.images, blank.labels, blank.labels, blank.views if module.views.validates_randomly else {})
    fix = "It must return two tensors: the outputs and the loss"
    with evaluating(module), _blaming(module.objective, fix, " in validation (its method evaluate)"):
        outputs = module.evaluate(batch)
    if module.head_size and outputs["outputs"].shape != (len(batch.labels), module.head_size):
        raise InputError(f"{type(module.objective).__name__} classifies, so its evaluate must give the logits.")
    for name, metric in module.metrics_by_name.items():
        with _blaming(metric):
            scorer = Scorer({name: metric}, module.device)
            scorer.add(batch, outputs["outputs"], outputs["summed_loss"])
            scorer.scores()


def _blaming(culprit: object, fix: str = "Check its arguments", when: str = "") -> AbstractContextManager[None]:
    return naming_the_line(f"{type(culprit).__name__} fails on blank images{when}", fix)
