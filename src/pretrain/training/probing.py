"""Computes a module's features on all ranks, and their k-NN score."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from pretrain.augment.masks import MASK
from pretrain.cluster.ranks import Rank
from pretrain.data.loader import Loader
from pretrain.data.probe_sets import ProbeSets, Sample
from pretrain.data.source import Source
from pretrain.data.splits import ScoredSplit
from pretrain.errors import InputError
from pretrain.host.collectives import from_all
from pretrain.metrics.probes import Labelled, knn_hits
from pretrain.models.cost import evaluating
from pretrain.models.network import features
from pretrain.models.tokens import enlarged
from pretrain.objectives.objective import Objective
from pretrain.training.datamodule import ImageData
from pretrain.training.device.hardware import DTYPES, Hardware
from pretrain.training.modules import Pretraining
from pretrain.training.unreadable import gathered

_RANK_IMAGES, _SHOWN_IMAGES = 1024, 8


@dataclass
class Prober:
    """Call its methods on all ranks, except `reconstructions`."""

    module: Pretraining
    hardware: Hardware
    rank: Rank
    before_batch: Callable[[], None]
    """All ranks call it equally often."""
    most_at_once: int | None = None
    unreadable: set[str] = field(default_factory=set)
    """The labelled images that it has left out, each with the cause."""

    def knn(self, sets: ProbeSets) -> dict[str, float]:
        scores: dict[str, float] = {}
        for prefix, network in self._networks().items():
            train, val = (self.features(network, each) for each in (sets.train, sets.val))
            scores |= {f"{prefix}knn_top1": self.knn_top1(train, val, sets.classes), "val_knn_samples": len(val.labels)}
        return scores

    def knn_top1(self, train: Labelled, val: Labelled, classes: int) -> float:
        own = val.rows(slice(self.rank.index, None, self.rank.world_size))
        device, neighbours = self.module.device, self.module.settings.probe.neighbours
        return 100 * sum(from_all(knn_hits(train.to(device), own.to(device), classes, neighbours))) / len(val.labels)

    def of_sample(self, source: Source) -> Tensor:
        """The features of some of its images, always the same ones."""
        return self.features(self._networks()[""], self._sample_of(source, _RANK_IMAGES)).features

    def features(self, network: nn.Module, split: ScoredSplit) -> Labelled:
        """Of the evaluation view, in the source's order, on every rank's host."""
        views, hardware = copy.copy(self.module.views), self.hardware
        views.validates_randomly = False
        split = replace(split, batch_size=min(split.batch_size, self.most_at_once or split.batch_size))
        batches, data, own = split.batches(views, self.rank.index, self.rank.world_size), self._data(), []
        for images in Loader(batches, range(len(batches)), hardware.workers, hardware.device.is_gpu):
            self.before_batch()
            with self._computing():
                batch = data.transfer_batch_to_device(images, self.module.device, 0)
                rows = slice(None if batch.loss_weight else 0)
                # A class token is a view that would keep all tokens alive.
                found = features(network, batch.images)[rows].to("cpu", torch.float32, copy=True)
                own.append((found, batch.labels[rows].cpu()))
        in_order = [each for turn in zip(*from_all(own), strict=True) for each in turn]
        joined = Labelled(*map(torch.cat, zip(*in_order, strict=True)))
        if split.source.classes:  # training names its own
            self.unreadable |= set(gathered(data, "val").values())
        if not len(joined.labels):
            raise InputError(f"none of the images of {split.name} can be read. `pretrain data check` names them.")
        return joined

    def reconstructions(self, source: Source) -> Tensor | None:
        """uint8 images in three rows: as they are, as the network sees them, and with what it predicts."""
        module, data = self.module, self._data()
        if type(module.objective).reconstructions is Objective.reconstructions:
            return None
        shown = replace(self._sample_of(source, _SHOWN_IMAGES), batch_size=_SHOWN_IMAGES)
        images = shown.batches(module.views, 0, 1)[0]
        with self._computing():
            batch = data.transfer_batch_to_device(images, module.device, 0)
            predicted = module.objective.reconstructions(module.network, batch)
        if predicted is None or MASK not in batch.views:
            return None
        height, width = predicted.shape[2:]
        whole, hidden = batch.images[..., :height, :width], enlarged(batch.views[MASK], height)[:, None]
        rows = [whole, whole.masked_fill(hidden, 0), torch.where(hidden, predicted.float(), whole)]
        return data.augment_on(module.device).to_pixels(torch.cat(rows)).cpu()

    def _sample_of(self, source: Source, most: int) -> ScoredSplit:
        sample, data = Sample(source, most), self.module.settings.data
        return ScoredSplit.of("data.train", "data.train", sample, data, [], None, needs_labels=False)

    def _networks(self) -> dict[str, nn.Module]:
        module = self.module
        return {"": module.objective.backbone_for(module.network)} | ({"ema_": module.ema} if module.ema else {})

    def _data(self) -> ImageData:
        return ImageData(self.module.settings.data, 0, None, None, self.hardware.channels_last)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        dtype = DTYPES[self.hardware.precision]
        with (
            torch.no_grad(),
            evaluating(self.module),
            torch.compiler.set_stance("force_eager"),
            torch.autocast(self.module.device.type, dtype, enabled=dtype != torch.float32),
        ):
            yield
