"""DINO's views: two large crops and many small ones, from one decoded image."""

from random import Random

import numpy as np

from pretrain.augment.distortion import LOCAL, SECOND, Distortion
from pretrain.augment.views import MAIN, Picture, Views
from pretrain.errors import InputError
from pretrain.settings.data import DataSettings, sides_of


class MultiCrop(Views):
    """Gives "images" and "second" at data.image_size, then "local0", "local1" and so on."""

    def __init__(
        self,
        settings: DataSettings,
        local_views: int = 8,
        local_size: int | tuple[int, int] = 96,
        local_area: tuple[float, float] = (0.05, 0.4),
    ) -> None:
        super().__init__(settings)
        if local_views < 0 or min(sides_of(local_size)) < 1:
            raise InputError(
                f"local_views must be 0 or more and local_size 1 or more, not {local_views} and {local_size}."
            )
        if not 0 < local_area[0] <= local_area[1] <= 1:
            raise InputError(f"local_area must be [low, high], above 0 and up to 1, not {list(local_area)}.")
        large, local = (settings.image_size, self.augment.crop_area), (local_size, local_area)
        self.crops = {
            MAIN: (*large, self.distortion),
            "second": (*large, Distortion(self.augment, SECOND)),
            **{f"local{number}": (*local, Distortion(self.augment, LOCAL)) for number in range(local_views)},
        }

    def random(self, picture: Picture, draws: Random) -> dict[str, np.ndarray]:
        if picture.vary:
            picture = picture.vary(draws)
        # Once for all views: a formula would draw each window anew.
        picture = Picture.of(self._in_model_channels(picture.whole()))
        return {name: self._augmented(picture, *crop, draws) for name, crop in self.crops.items()}
