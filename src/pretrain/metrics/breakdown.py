"""Gives a validation's results by class their names and pictures."""

import base64
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from pretrain.augment.views import Views
from pretrain.data.depth import picture_for
from pretrain.data.source import Source
from pretrain.errors import UnreadableImageError
from pretrain.metrics.per_class import ClassResults, Mistake
from pretrain.runs.breakdown import Breakdown, ClassRow, ShownMistake

_THUMBNAIL_PIXELS = 128
_MOST_CELLS, _LEAST_PIXELS = 250, 200
_PAPER, _INK = np.array([255, 255, 255]), np.array([20, 60, 150])


def breakdown_of(results: ClassResults, step: int, classes: Sequence[str], source: Source, views: Views) -> Breakdown:
    def shown(mistake: Mistake) -> ShownMistake:
        labels, predicted = ([classes[at] for at in each] for each in (mistake.labels, mistake.predicted))
        picture = _thumbnail(source, views, mistake.place)
        return ShownMistake(source.name_of(mistake.place), labels, predicted, round(mistake.probability, 6), picture)

    shares = (np.where(np.isnan(each), None, each).tolist() for each in results.shares().values())  # type: ignore[call-overload]
    rows = zip(classes, results.images.tolist(), results.predicted.tolist(), *shares, strict=True)
    is_matrix = results.confusion is not None
    return Breakdown(
        step,
        [ClassRow(*row) for row in rows],
        [*map(shown, results.mistakes)],
        None if results.confusion is None else results.confusion.tolist(),
        _encoded(confusion_picture(results), ".png") if is_matrix else "",
    )


def confusion_picture(results: ClassResults) -> np.ndarray:
    """RGB. The darker, the larger the share of a row's images. With many classes, neighbours share a row."""
    assert results.confusion is not None
    classes, (labels, predicted, counts) = len(results.images), results.confusion.T
    cells = min(classes, _MOST_CELLS)
    matrix = np.zeros((cells, cells))
    np.add.at(matrix, (labels * cells // classes, predicted * cells // classes), counts)
    shade = np.sqrt(matrix / matrix.sum(1, keepdims=True).clip(1))[..., None]  # the root lets rare confusions show
    zoom = -(-_LEAST_PIXELS // cells)
    return (_PAPER + shade * (_INK - _PAPER)).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)


def _thumbnail(source: Source, views: Views, place: int) -> str:
    with suppress(UnreadableImageError):  # it may have gone since
        pixels = views.shown(picture_for(views.settings, source, place))
        if (scale := _THUMBNAIL_PIXELS / max(pixels.shape[:2])) < 1:
            size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return _encoded(pixels, ".jpg")
    return ""


def _encoded(pixels: np.ndarray, ending: str) -> str:
    return base64.b64encode(cv2.imencode(ending, np.atleast_3d(pixels)[..., ::-1])[1].tobytes()).decode()
