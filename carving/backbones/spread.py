"""Where features are computed: in this process, or on a cluster's workers."""

import shlex
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from carving.arrays import Floats, Pixels
from carving.backbones import hardware
from carving.backbones.base import Backbone
from carving.backbones.hardware import Hardware
from carving.backbones.sending import job_images, sent
from carving.cluster import PACKAGES, checked, is_installed
from carving.cluster import Cluster as Cluster
from carving.engines.cards import visible_cards
from carving.engines.installs import pip
from carving.errors import CarveError
from carving.files import batched

if TYPE_CHECKING:
    from carving.cluster.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")

_workers: ContextVar["Workers | None"] = ContextVar("workers", default=None)


@contextmanager
def spreading(cluster: Cluster) -> Iterator["Workers | None"]:
    """Open backbones inside the block. A generator that yields inside it needs `@own_context`."""
    if cluster is None:
        yield None
        return
    asked = checked(cluster)
    if not is_installed():
        raise CarveError(f"--cluster needs Dask. Run `{shlex.join(pip('install', *PACKAGES.values()))}`.")
    from carving.cluster.workers import Workers

    with ExitStack() as stack:
        workers = stack.enter_context(Workers(asked, visible_cards() if isinstance(asked, int) else ()))
        if not workers.is_local and (kinds := workers.ask_each(hardware.local)):
            common = Hardware(all(one.on_gpu for one in kinds), all(one.has_bfloat16 for one in kinds))
            stack.enter_context(hardware.assumed(common))
        stack.callback(_workers.set, _workers.get())
        _workers.set(workers)
        yield workers


def own_context(generate: Callable[P, Generator[T, None, None]]) -> Callable[P, Generator[T, None, None]]:
    """Keeps a generator's context variables from its caller, which would have them between two items."""

    @wraps(generate)
    def isolated(*arguments: P.args, **options: P.kwargs) -> Generator[T, None, None]:
        context, items = copy_context(), generate(*arguments, **options)
        try:
            while True:
                yield context.run(next, items)
        except StopIteration:
            return
        finally:
            context.run(items.close)

    return isolated


def no_features(net: object) -> CarveError:
    return CarveError(
        f"--cluster spreads a frozen backbone's features, and {net} is a Caffe net, which has none. Leave it "
        "out. `carve compare --cluster` trains several Caffe runs at once."
    )


def feature_batches(backbone: Backbone, images: Iterable[Pixels]) -> Iterator[Floats]:
    """In order, and as they are needed."""
    if not (workers := _workers.get()):
        return backbone.feature_batches(images)
    return workers.in_order(_jobs(backbone, images))


def _jobs(backbone: Backbone, images: Iterable[Pixels]) -> Iterator[Callable[[], Floats]]:
    tower = None
    for batch in batched(images, job_images(backbone)):
        tower = tower or sent(backbone)
        yield partial(tower.features, batch)
