"""The features of a store's images, from the cache. Only what it lacks goes through the backbone."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from carving.arrays import Floats
from carving.backbones import open_backbone
from carving.backbones.base import Backbone
from carving.backbones.cache import Features, cached_features
from carving.data.stores import ImageStore
from carving.methods.teacher import View


def stored_features(backbone: Backbone, images: ImageStore) -> Features:
    return cached_features(backbone, images.digests(), images.image)


def descriptor_views(images: ImageStore) -> list[View]:
    """The low-level descriptors, as a second opinion for the teacher of cross-carving.

    No label has shaped them, so they err where a net does not. Only the rows that are asked for are computed.
    """
    backbone, digests = open_backbone("low-level-normalised"), images.digests()

    @lru_cache(maxsize=1)
    def described(rows: range) -> Floats:
        wanted = digests[rows.start : rows.stop]
        return cached_features(backbone, wanted, lambda index: images.image(rows[index])).array()

    def view(start: int, stop: int) -> View:
        return lambda rows: described(rows)[:, start:stop]

    return [view(start, stop) for start, stop in pairwise(np.cumsum([0, *backbone.blocks]))]
