"""Sources whose classes are of unequal size, or overlap."""

import json

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.source import Source


class Uneven(Source):
    """A class is a bright quarter."""

    classes = ("<b>cat</b>", "=dog", "emu", "fox")

    def __init__(self, images: int = 60):
        self.images = images

    def __len__(self):
        return self.images

    def label(self, index):
        return int(np.searchsorted([12, 16, 18], index % 20, "right"))

    def picture(self, index):
        lit = np.isin(range(4), self.label_set(index)).reshape(2, 2).repeat(7, 0).repeat(7, 1)
        return Picture.of((150 * lit + np.random.default_rng(index).integers(0, 100, lit.shape)).astype(np.uint8))


class Tagged(Uneven):
    is_multi_label = True
    label = Source.label

    def label_set(self, index):
        return [at for at, every in enumerate((2, 3, 5, 7)) if index % every == 0]


def source_flags(key, name, **arguments):
    return [f"--{key}", json.dumps({"class_path": f"tests.labelled.{name}", "init_args": arguments})]
