"""Tagging new images, and finding some among them."""

import logging
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TextIO

from carving.api.arguments import AnyPath, positive
from carving.api.library import keyword_writer
from carving.api.opening import Model, check_has_snapshots, check_no_model_among, is_model, open_tagger
from carving.backbones.spread import Cluster, no_features, own_context, spreading
from carving.data.file_list import listed_files, read_input
from carving.data.images import MAX_FILE_BYTES, UnreadableImageError
from carving.data.keywords import SidecarName
from carving.data.walk import image_files
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.files import STANDARD, as_file, write_rows
from carving.models.names_alone import Names, UntrainedTagger
from carving.models.open_model import OpenModel
from carving.models.released import ReleasedFiles
from carving.models.search import Matches, best_matches, parse_phrases
from carving.models.tagger import PIPED, CaffeTagger, Predictions, Tagger, joined
from carving.outputs import Output, outputs
from carving.training.run import SnapshotName

log = logging.getLogger(__name__)


def predict(
    model: Model,
    images: AnyPath | Iterable[AnyPath] = (),
    *,
    listed: AnyPath | None = None,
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
    """`images` are files or folders, and `listed` is a file that names more of them. The string "-" stands
    for standard input there, and for standard output as `csv` or `tags`."""
    parts = predict_in_parts(
        model,
        images,
        listed=listed,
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


@own_context
def predict_in_parts(
    model: Model,
    images: AnyPath | Iterable[AnyPath] = (),
    *,
    listed: AnyPath | None = None,
    csv: AnyPath | None = None,
    tags: AnyPath | None = None,
    xmp: bool = False,
    xmp_name: SidecarName | None = None,
    dry_run: bool = False,
    keywords: str | Sequence[str] | None = None,
    cluster: Cluster = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> Generator[Predictions[Path], None, None]:
    """As they come. The tables are in place once the last part has been taken."""
    tables = outputs(scores=csv, tags=tags)
    if (tags or xmp) and isinstance(model, ReleasedFiles):
        raise CarveError("A released model has no thresholds, so it gives no yes or no. Use --csv.")
    with ScoringEngine(engine) as opened, spreading(cluster), ExitStack() as stack:
        named = _named(images)
        if xmp and STANDARD in named:
            raise CarveError("An image on standard input has no sidecar. Name its file, or leave --xmp out.")
        write_keywords = keyword_writer(model, xmp, xmp_name, dry_run, keywords)
        piped = (
            stack.enter_context(as_file(read_input(STANDARD, MAX_FILE_BYTES)))
            if _is_piped(named, listed)
            else None
        )
        paths = _photos(model, [piped if piped and one == STANDARD else one for one in named], listed)
        tagger = open_tagger(model, opened, snapshot, paths)
        _check_spreads(model, tagger, cluster)
        files: dict[Output, TextIO] = {}
        for part in (
            stack.enter_context(closing(tagger.predict(paths)))
            if paths
            else [tagger.predictions(paths, (), [])]
        ):
            found = _as_piped(part, piped) if piped else part
            for out, values in zip(tables, (found.scores, found.decisions), strict=True):
                if out and (found.images or not paths) and values is not None:
                    if out not in files:
                        files[out] = stack.enter_context(out.text())
                        write_rows(files[out], [("image", *found.attributes)])
                    write_rows(files[out], found.rows(values))
            yield write_keywords(found)


def find(
    model: Model,
    images: AnyPath | Iterable[AnyPath] = (),
    *,
    names: str | Sequence[str] | None = None,
    top: int = 20,
    listed: AnyPath | None = None,
    cluster: Cluster = None,
    snapshot: SnapshotName | None = None,
    engine: str = "auto",
) -> Matches:
    """The `top` photos for each phrase of a `Names`, or for each attribute of a trained model. `names` picks
    among those attributes, and may add phrases if the model's net reads them."""
    top, wanted = positive(top), None if names is None else parse_phrases(names)
    if STANDARD in (named := _named(images)):
        raise CarveError("--top searches files. For their names on standard input, write --list -.")
    if isinstance(model, Names) and (model.groups or wanted):
        raise CarveError(
            "--top searches for each phrase by itself. Give them all in --names, and no --groups."
        )
    check_has_snapshots(model, snapshot)
    paths = _photos(model, named, listed)
    with ScoringEngine(engine) as opened, spreading(cluster):
        if isinstance(model, Names):
            phrases = parse_phrases(model.names)
            tagger: Tagger = UntrainedTagger.of_phrases(model.for_photos(paths).backbone(), phrases)
        else:
            tagger = open_tagger(model, opened, snapshot)
        _check_spreads(model, tagger, cluster)
        return best_matches(tagger, wanted or tagger.attributes, paths, top)


def _check_spreads(model: Model, tagger: Tagger, cluster: Cluster) -> None:
    if cluster is not None and isinstance(tagger, CaffeTagger):
        raise no_features(model.deploy if isinstance(model, ReleasedFiles) else model)


def _named(images: AnyPath | Iterable[AnyPath]) -> list[AnyPath]:
    named = [images] if isinstance(images, AnyPath) else list(images)
    if not all(isinstance(one, str | PathLike) for one in named):
        raise CarveError("This takes the paths of files and folders. For other images, use api.open_model.")
    return named


def _is_piped(named: Sequence[AnyPath], listed: AnyPath | None) -> bool:
    if STANDARD in named and listed == STANDARD:
        raise CarveError("Standard input is either an image, as `-`, or a list, as --list -. Leave one out.")
    return STANDARD in named


def _photos(model: Model, named: Sequence[AnyPath], listed: AnyPath | None) -> list[Path]:
    """An empty list of files is no fault: a script's search may find nothing new."""
    paths = [*map(Path, named), *(listed_files(listed) if listed else ())]
    if isinstance(model, Names):
        check_no_model_among(paths)
    elif isinstance(model, AnyPath) and paths and is_model(paths[0]) and not is_model(model):
        raise CarveError(f"{model} is no run, and {paths[0]} is one. Name the run first.")
    if listed and not paths:
        log.info("The list names no photos.")
        return []
    return image_files([path.absolute() if path == PIPED else path for path in paths])


def _as_piped(found: Predictions[Path], file: Path) -> Predictions[Path]:
    """With "-" in the place of its temporary file."""
    advice = "; for a list of files on standard input, write --list -"
    return replace(
        found,
        images=[PIPED if image == file else image for image in found.images],
        unreadable=[
            UnreadableImageError(PIPED, error.cause + advice) if error.path == file else error
            for error in found.unreadable
        ],
    )


def open_model(model: Model, *, snapshot: SnapshotName | None = None, engine: str = "auto") -> OpenModel:
    """Loads it once, for any number of calls to its `predict`, from any thread."""
    return OpenModel(lambda opened: open_tagger(model, opened, snapshot), engine)
