"""A training run as its settings and data define it, before any attempt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from pretrain.cluster.job import Job
from pretrain.data.balance import BalancedOrder, require_balanceable
from pretrain.data.batches import SmallerImages, TrainingBatches
from pretrain.data.classes import map_labels, training_classes
from pretrain.data.loader import Loader, check_shared_memory
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.probe_sets import ProbeSets
from pretrain.data.source import Source, checksum, require_labels_alike
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.splits import ScoredSplit, group_notes, mixing_notes, name_of, training_parts, validation_split
from pretrain.data.statistics import measured
from pretrain.errors import InputError
from pretrain.models.cost import Cost
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.weights.opening import FirstWeights
from pretrain.objectives.choice import objective_class, scored_classes
from pretrain.objectives.teacher import teacher_of
from pretrain.optim.steps import Steps, count_steps
from pretrain.recovery.history import History, Recipe
from pretrain.recovery.remedies import Remedies
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import AUTO, in_pixels
from pretrain.settings.keys import flat_values
from pretrain.settings.objective import ProbeSettings
from pretrain.settings.schema import Settings
from pretrain.training.datamodule import ImageData
from pretrain.training.device.hardware import Device, Hardware, fit_to_device
from pretrain.training.inheritance import with_inherited
from pretrain.training.modules import Pretraining
from pretrain.training.optimization import rehearse


@dataclass(frozen=True)
class Run:
    job: Job
    settings: Settings
    folder: RunFolder | None
    """None if the run is to write nothing."""
    train: Source
    classes: list[str]
    val: ScoredSplit | None
    probe: ProbeSets | None
    rank_source: Source | None
    """The images whose features' effective rank each validation measures."""
    steps: Steps
    recipe: Recipe
    milestones: frozenset[int]
    notes: list[str]
    warnings: list[str]
    """About its data and its optimizer. A finished run repeats them beside its score."""
    first_weights: FirstWeights

    @classmethod
    def open(cls, job: Job) -> "Run":
        given = job.given.settings
        folder = RunFolder(given.run_dir) if given.run_dir and not given.trainer.fast_dev_run else None
        first_weights = FirstWeights(given.model)
        settings, notes = with_inherited(job.given, folder, first_weights)
        data, trainer = settings.data, settings.trainer
        classifies = objective_class(settings).classifies
        assert data.train is not None
        begun_with = partial(_stored_fingerprint, folder, settings.ckpt_path, "data.train")
        whole, train, held_out = training_parts(data, begun_with, classifies)
        with_values, measuring = measured(data, train, "data.train")
        settings, notes = replace(settings, data=with_values), notes + measuring
        classes = training_classes(whole, data.num_classes) if classifies or data.num_classes else list(whole.classes)
        limit = int(trainer.fast_dev_run) or trainer.limit_val_batches
        val_begun_with = partial(_stored_fingerprint, folder, None, "data.val")
        val = validation_split(data, held_out, scored_classes(settings, classes), limit, val_begun_with, classifies)
        probe = ProbeSets.open(settings) if settings.probe != ProbeSettings() else None
        warnings = list(filter(None, dict.fromkeys([whole.as_begun, val.source.as_begun if val else ""])))
        if data.test and settings.dry_run:
            test = open_source(data.test, "data.test", needs_labels=classifies)
            notes += group_notes(train, test, "data.test")
            if classifies:
                map_labels(test, "data.test", classes)
                require_labels_alike(test, "data.test", train.is_multi_label)
        if not (classifies or probe):
            notes.append("no accuracy will be measured. For a k-NN accuracy, give a few labelled images as probe.train")
        elif classifies and data.val is None and held_out is None and not isinstance(whole, DrawnSource):
            notes.append(
                "without a validation set there will be no accuracy. Set data.val, or data.held_out_share to 0.1"
            )
        if val and data.val:
            notes += group_notes(train, val.source, "data.val")
        if data.balance != "none":
            require_balanceable(train)
        if classifies and val:
            require_labels_alike(val.source, "data.val", train.is_multi_label)
        steps = count_steps(settings, len(train))
        if classifies and data.augment.in_effect().mixes and data.global_batch_size == 1:
            raise InputError("mixup and CutMix need a batch of 2 or more. Set data.augment.mix_prob to 0.")
        if steps.learning_rate.warmup_steps >= steps.total and not trainer.fast_dev_run:
            warmup = "model.warmup_epochs" if settings.model.warmup_steps is None else "model.warmup_steps"
            notes.append(f"the run ends within its warm-up, so it never reaches model.lr. Lower {warmup}")
        recipe = Recipe(flat_values(settings), steps.total, train.fingerprint(), val.fingerprint() if val else None)
        recipe = replace(recipe, probe_fingerprint=probe.fingerprint() if probe else None, compiles_blocks=True)
        notes += probe.notes() if probe else []
        notes += [*train.notes, *mixing_notes(name_of(data.train), train), *(val.notes() if val else ())]
        if val and len(val.source) == len(whole) and val.source.fingerprint() == whole.fingerprint():
            notes.append("warning: data.val has the same names and labels as data.train. Is it the training set?")
        epochs = settings.checkpoint.milestone_epochs
        milestones = frozenset([*settings.checkpoint.milestone_steps, *(each * steps.per_epoch for each in epochs)])
        notes += [f"the run ends before its milestone at step {each:,}" for each in milestones if each > steps.total]
        sources = (train, classes, val, probe, None if classifies else train)
        return cls(job, settings, folder, *sources, steps, recipe, milestones, notes, warnings, first_weights)

    def is_milestone(self, step: int) -> bool:
        return step in self.milestones or self.steps.starts_cooldown(step)

    @property
    def is_scored(self) -> bool:
        return bool(self.val or self.probe or self.rank_source)

    @property
    def head_classes(self) -> list[str]:
        """Those of the network's head: none, unless the objective classifies."""
        return self.classes if objective_class(self.settings).classifies else []

    @property
    def is_multi_label(self) -> bool:
        return bool(self.head_classes) and self.train.is_multi_label

    def with_choices_of(self, module: Pretraining) -> "Run":
        """The optimizer and the monitored score, which its own code may choose, and its teacher."""
        begun_with = partial(_stored_recipe, self.folder, self.settings.ckpt_path)
        in_effect, warnings = rehearse(module, self.steps, begun_with)
        teacher = teacher_of(module.objective)
        shapes = [(name, *each.shape) for name, each in module.objective.state_dict().items()]
        recipe = replace(self.recipe, in_effect=in_effect, **module.monitored(bool(self.val)).as_record())
        recipe = replace(recipe, objective_fingerprint=checksum(shapes) if shapes else None)
        recipe = replace(recipe, teacher_fingerprint=teacher.fingerprint if teacher else None)
        notes = self.notes + (teacher.notes if teacher else [])
        return replace(self, recipe=recipe, notes=notes, warnings=self.warnings + warnings)

    def with_stages(self, cost: Cost) -> "Run":
        """Only the network can tell at which smaller sizes it trains."""
        data, sizes = self.settings.data, [size for size, _ in cost.smaller]
        note = f"all steps are at {in_pixels(data.sides)}, since this model or objective takes no smaller images"
        notes = self.notes + [note] * (data.start_image_size == AUTO and not sizes)
        return replace(self, steps=self.steps.growing_through(sizes, data.full_size_share), notes=notes)

    def fitted_to(self, device: Device, cost: Cost, remedies: Remedies) -> Hardware:
        return fit_to_device(device, self.job, self.settings, cost, remedies, self.steps.total)

    def require_shared_memory(self, hardware: Hardware, cost: Cost) -> None:
        images = self.shares(hardware).largest_micro_batch * self.job.rank.local_size
        batch_bytes = images * cost.loader_bytes_per_image
        check_shared_memory(batch_bytes, hardware.workers, self.settings.speed.prefetch)

    def shares(self, hardware: Hardware, step: int | None = None) -> Shares:
        """At that step, or else at the full image size."""
        limit = hardware.micro_batch_limit
        if step is not None:
            limit = hardware.smaller_limits.get(self.steps.stage_at(step).size, limit)
        return Shares(self.settings.data.global_batch_size, self.job.rank.world_size, limit)

    def data_from(
        self,
        first_step: int,
        module: Pretraining,
        hardware: Hardware,
        remedies: Remedies,
        worker_cores: Sequence[int] | None,
    ) -> ImageData:
        rank, shares, views = self.job.rank, self.shares(hardware), module.views
        order = SampleOrder(
            samples=len(self.train),
            batch_size=shares.batch_size,
            steps_per_epoch=self.steps.per_epoch,
            seed=self.settings.seed_everything,
            repeats=views.augment.repeats,
            samples_per_block=self.train.samples_per_block,
        )
        balanced = BalancedOrder.of(order, self.train) if self.settings.data.balance == "sample" else None
        columns = len(self.classes) * self.is_multi_label
        smaller = [
            SmallerImages(then.first_step - since, module.views_at(size), self.shares(hardware, since))
            for (since, size), then in pairwise(self.steps.stages)
        ]
        batches = TrainingBatches(
            self.train, views, order, shares, rank.index, remedies.skipped_data, balanced, columns, smaller
        )
        numbers = range(batches.first_of(first_step), batches.first_of(self.steps.total))
        loading = (hardware.workers, hardware.device.is_gpu, self.settings.speed.prefetch, worker_cores)
        training, evaluation = Loader(batches, numbers, *loading), None
        if self.val:
            at_once = min(self.val.batch_size, remedies.micro_batch_limit or self.val.batch_size)
            scored = replace(self.val, batch_size=at_once).batches(views, rank.index, rank.world_size)
            evaluation = Loader(replace(scored, label_columns=columns), range(len(scored)), *loading)
        return ImageData(self.settings.data, len(self.head_classes), training, evaluation, hardware.channels_last)


def _stored_fingerprint(folder: RunFolder | None, ckpt_path: str | None, key: str) -> str | None:
    recipe = _stored_recipe(folder, ckpt_path)
    return recipe.fingerprint_of(key) if recipe else None


def _stored_recipe(folder: RunFolder | None, ckpt_path: str | None) -> Recipe | None:
    """Of the run that this command continues."""
    past = History.of(folder.read_events() if folder else []).attempts
    if any(each.first_step or each.saved_steps or each.outcome == "finished" for each in past):
        return past[-1].recipe
    if path := next(iter(folder.checkpoints_newest_first() if folder else ()), ckpt_path):
        return Recipe.stored_in(Checkpoint.find(str(path), "ckpt_path", verify=False).record)
    return None
