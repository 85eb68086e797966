"""Labels from text, and the annotator that learns from them."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Unpack

from carving.annotate import evaluation as annotating
from carving.annotate.concepts import Concept, read_concepts
from carving.annotate.evaluation import AnnotatorSummary
from carving.annotate.folder import DEVELOPMENT, AnnotatorFolder
from carving.annotate.labels import TextLabels, label_by_text
from carving.annotate.others import Others
from carving.annotate.rules import Normalisation
from carving.annotate.samples import read_concept_lists, read_samples
from carving.annotate.texts import read_texts
from carving.annotate.training import AnnotatorOptions, check_request, train_annotator
from carving.api.arguments import AnyPath, as_path, as_paths
from carving.backbones import DEFAULT_BACKBONE, open_features
from carving.backbones.caffe_blob import CaffeFeatures
from carving.backbones.spread import spreading
from carving.cluster import Cluster
from carving.data.prep import PrepOptions, prepare
from carving.data.sources import read_source
from carving.data.tables import table_rows
from carving.data.tables.reading import Reading, ReadingArguments
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.nets.frozen import stored_size
from carving.outputs import Output, outputs


def annotate_labels(
    texts: AnyPath | Iterable[AnyPath],
    concepts: AnyPath | Sequence[Concept],
    *,
    images: AnyPath | Iterable[AnyPath] = (),
    synonyms: bool = True,
    csv: AnyPath | None = None,
) -> TextLabels:
    """Gives each image the concepts that its texts mention."""
    (table,) = outputs(labels_from_text=csv)
    read = chain.from_iterable(read_texts(path, as_paths(images)) for path in as_paths(texts))
    found = label_by_text(read, _concepts(concepts, synonyms))
    if table:
        table.write_table(table_rows(found.found))
    return found


def annotate_prep(
    texts: AnyPath | Iterable[AnyPath],
    concepts: AnyPath,
    out: AnyPath,
    *,
    val: AnyPath | None = None,
    test: AnyPath | None = None,
    images: AnyPath | Iterable[AnyPath] = (),
    synonyms: bool = True,
    size: int = PrepOptions.size,
    net: AnyPath | None = None,
    skip_unreadable: bool = False,
    **reading: Unpack[ReadingArguments],
) -> Path:
    """Writes a data folder of the labels that the texts give, and returns its path."""
    others = {split: Path(path) for split, path in (("val", val), ("test", test)) if path}
    splits = {
        split: read_source(path, Reading.of(**reading), split == "test") for split, path in others.items()
    }
    found = annotate_labels(texts, concepts, images=images, synonyms=synonyms)
    command = ["carve", "annotate", "prep", *(str(path.absolute()) for path in as_paths(texts))]
    for option, path in [
        ("concepts", Path(concepts)),
        *others.items(),
        *(("images", p) for p in as_paths(images)),
    ]:
        command += [f"--{option}", str(path.absolute())]
    command += [] if synonyms else ["--no-synonyms"]
    options = PrepOptions(
        stored_size(net, size), skip_unreadable=skip_unreadable, reading=Reading.of(**reading)
    )
    return prepare({"train": found.found, **splits}, Path(out), options, command).path


def annotate(
    texts: AnyPath | Iterable[AnyPath],
    concepts: AnyPath | Sequence[Concept],
    out: AnyPath,
    *,
    dev: AnyPath | None = None,
    dev_lists: AnyPath | None = None,
    unlabelled: AnyPath | Iterable[AnyPath] = (),
    none: AnyPath | Iterable[AnyPath] = (),
    images: AnyPath | Iterable[AnyPath] = (),
    synonyms: bool = True,
    backbone: str | CaffeFeatures = DEFAULT_BACKBONE,
    engine: str = "auto",
    cluster: Cluster = None,
    decay: float = AnnotatorOptions.decay,
    normalisation: Normalisation = AnnotatorOptions.normalisation,
    rule: str | None = None,
    skip_unreadable: bool = False,
    **reading: Unpack[ReadingArguments],
) -> Path:
    """Trains an annotator, and returns its path."""
    if dev_lists and not dev:
        raise CarveError("--dev-lists needs its ground truth. Name that with --dev.")
    chosen, listed = (
        AnnotatorOptions(decay, normalisation, rule, skip_unreadable),
        _concepts(concepts, synonyms),
    )
    others = Others.named(as_paths(unlabelled), as_paths(none))
    check_request(Path(out), chosen, bool(dev), others)
    names = [concept.name for concept in listed]
    how = Reading.of(**reading)
    development = read_samples(Path(dev), as_path(dev_lists), as_paths(images), names, how) if dev else None
    with ScoringEngine(engine) as opened, spreading(cluster):
        features = open_features(backbone, opened)
        found = annotate_labels(texts, listed, images=images)
        return train_annotator(found, development, features, Path(out), chosen, others).path


def describe_annotator(annotator: AnyPath) -> AnnotatorSummary:
    """With the measures on its development set, if it has one."""
    folder = AnnotatorFolder.open(Path(annotator))
    return annotating.summarise(folder, folder.scored(DEVELOPMENT))


def annotate_eval(
    annotator: AnyPath,
    truth: AnyPath,
    *,
    lists: AnyPath | None = None,
    images: AnyPath | Iterable[AnyPath] = (),
    engine: str = "auto",
    **reading: Unpack[ReadingArguments],
) -> AnnotatorSummary:
    """With ImageCLEF's measures of each rule on `truth`. The annotator keeps the scores for its report."""
    folder = AnnotatorFolder.open(Path(annotator))
    samples = read_samples(Path(truth), as_path(lists), as_paths(images), folder.names, Reading.of(**reading))
    with ScoringEngine(engine) as opened:
        return annotating.summarise(
            folder, annotating.score_test_set(folder, folder.backbone(opened), samples)
        )


def annotate_submit(
    annotator: AnyPath,
    lists: AnyPath,
    out: AnyPath,
    *,
    images: AnyPath | Iterable[AnyPath] = (),
    rule: str | None = None,
    engine: str = "auto",
) -> int:
    """Writes ImageCLEF's submission file, and returns its number of lines."""
    folder = AnnotatorFolder.open(Path(annotator))
    chosen, submission = folder.rule(rule), Output(Path(out), "submitted scores")
    lines = read_concept_lists(Path(lists), as_paths(images), folder.names)
    with ScoringEngine(engine) as opened:
        annotating.submit(folder, folder.backbone(opened), chosen, lines, submission)
    return len(lines)


def _concepts(concepts: AnyPath | Sequence[Concept], synonyms: bool) -> list[Concept]:
    listed = read_concepts(Path(concepts)) if isinstance(concepts, AnyPath) else concepts
    return [concept if synonyms else Concept(concept.name) for concept in listed]
