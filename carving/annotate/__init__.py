"""Learning a tagger from the text around images, after MindLab's entry to ImageCLEF 2014."""

from pathlib import Path

from carving.annotate.folder import MANIFEST, UNFINISHED, AnnotatorFolder
from carving.engines.base import Engine
from carving.models.tagger import Tagger


def is_annotator(folder: Path) -> bool:
    """Also for an unfinished one, which says so when it is opened."""
    return (folder / MANIFEST).is_file() or (folder / UNFINISHED).is_file()


def open_annotator(folder: Path, engine: Engine | None = None, rule: str | None = None) -> Tagger:
    """Only a Caffe backbone needs the engine. `decide` gives the yes or no of the rule chosen in training."""
    return AnnotatorFolder.open(folder).tagger(engine, rule)
