"""Views of the training images besides the net's own, for the teacher of cross-carving."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np

from carving.arrays import Floats
from carving.data.stores import ImageStore
from carving.methods.teacher import View
from carving.models.backbones import open_backbone
from carving.models.backbones.cache import FeatureCache
from carving.training.run_folder import RunFolder


def second_opinion(run: RunFolder, images: ImageStore) -> Callable[[], list[View]]:
    """The low-level descriptors. No label has shaped them, so they err where the net does not.

    Only the rows that are asked for are computed. Beside a pretrained backbone they have nothing to add.
    """
    return lambda: [] if run.record.settings.backbone else _descriptor_views(images)


def _descriptor_views(images: ImageStore) -> list[View]:
    backbone, digests = open_backbone("low-level-normalised"), images.digests()
    cache = FeatureCache(backbone)

    @lru_cache(maxsize=1)
    def described(rows: range) -> Floats:
        wanted = [digests[row] for row in rows]
        missing = cache.missing(wanted)
        cache.add(((wanted[index], images.image(rows[index])) for index in missing), len(missing))
        return cache.features(wanted).array()

    def view(start: int, stop: int) -> View:
        return lambda rows: described(rows)[:, start:stop]

    return [view(start, stop) for start, stop in pairwise(np.cumsum([0, *backbone.blocks]))]
