"""Views of the training images besides the net's own, for the teacher of cross-carving."""

from collections.abc import Callable
from functools import cache

import numpy as np

from carving.arrays import Floats
from carving.data.stores import ImageStore
from carving.models.backbones import open_backbone
from carving.models.backbones.cache import Features
from carving.models.feature_head import stored_features
from carving.training.run_folder import RunFolder


def second_opinion(run: RunFolder, images: ImageStore) -> Callable[[slice], list[Floats]]:
    """Each low-level descriptor of some rows. No label has shaped them, so they err where the net does not.

    They are computed when first asked for. Beside a pretrained backbone they have nothing to add.
    """

    @cache
    def described() -> tuple[Features, list[int]]:
        backbone = open_backbone("low-level-normalised")
        return stored_features(backbone, images), np.cumsum(backbone.blocks)[:-1].tolist()

    def of_rows(rows: slice) -> list[Floats]:
        if run.record.settings.backbone:
            return []
        features, ends = described()
        return np.split(features.take(rows).array(), ends, axis=1)

    return of_rows
