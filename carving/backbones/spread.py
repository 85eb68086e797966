"""Where features are computed: in this process, or on a cluster's workers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone

Cluster = int | str | None  # so many local workers, or a scheduler's address


@contextmanager
def spreading(cluster: Cluster) -> Iterator[None]:
    yield


def feature_batches(backbone: Backbone, images: Iterable[Pixels]) -> Iterator[Floats]:
    return backbone.feature_batches(images)
