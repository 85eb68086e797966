"""Tagging new images."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from carving.api.arguments import (
    AnyPath,
    as_paths,
)
from carving.api.library import keyword_writer
from carving.api.opening import Model, open_tagger
from carving.backbones.spread import Cluster, spreading
from carving.data.keywords import SidecarName
from carving.data.walk import image_files
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.files import write_rows
from carving.models.open_model import OpenModel
from carving.models.released import ReleasedFiles
from carving.models.tagger import Predictions, joined
from carving.outputs import Output, outputs
from carving.training.run import SnapshotName

log = logging.getLogger(__name__)


def predict(
    model: Model,
    images: AnyPath | Iterable[AnyPath],
    *,
    csv: AnyPath | None = None,
    tags: AnyPath | None = None,
    xmp: bool = False,
    xmp_name: SidecarName | None = None,
    dry_run: bool = False,
    keywords: str | Sequence[str] | None = None,
    cluster: Cluster = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> Predictions[Path]:
    """`images` are files or folders."""
    parts = predict_in_parts(
        model,
        images,
        csv=csv,
        tags=tags,
        xmp=xmp,
        xmp_name=xmp_name,
        dry_run=dry_run,
        keywords=keywords,
        cluster=cluster,
        snapshot=snapshot,
        engine=engine,
    )
    return joined(list(parts))


def predict_in_parts(
    model: Model,
    images: AnyPath | Iterable[AnyPath],
    *,
    csv: AnyPath | None = None,
    tags: AnyPath | None = None,
    xmp: bool = False,
    xmp_name: SidecarName | None = None,
    dry_run: bool = False,
    keywords: str | Sequence[str] | None = None,
    cluster: Cluster = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> Iterator[Predictions[Path]]:
    """As they come. The tables are in place once the last part has been taken."""
    tables = outputs(scores=csv, tags=tags)
    if (tags or xmp) and isinstance(model, ReleasedFiles):
        raise CarveError("A released model has no thresholds, so it gives no yes or no. Use --csv.")
    with ScoringEngine(engine) as opened, spreading(cluster), ExitStack() as stack:
        write_keywords = stack.enter_context(keyword_writer(model, xmp, xmp_name, dry_run, keywords))
        files: dict[Output, TextIO] = {}
        for found in open_tagger(model, opened, snapshot).predict(image_files(as_paths(images))):
            for out, values in zip(tables, (found.scores, found.decisions), strict=True):
                if out and found.images and values is not None:
                    if out not in files:
                        files[out] = stack.enter_context(out.text())
                        write_rows(files[out], [("image", *found.attributes)])
                    write_rows(files[out], found.rows(values))
            yield write_keywords(found)


def open_model(model: Model, *, snapshot: SnapshotName | None = None, engine: str = "auto") -> OpenModel:
    """Loads it once, for any number of calls to its `predict`, from any thread."""
    return OpenModel(lambda opened: open_tagger(model, opened, snapshot), engine)
