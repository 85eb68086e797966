"""A run's thresholds from fully labelled images."""

from contextlib import suppress
from pathlib import Path

from carving.data.truth import LabelledPictures
from carving.engines.base import Engine
from carving.errors import CarveError, counted
from carving.files import locked
from carving.methods.thresholds import labelled_thresholds
from carving.training.run_folder import RunFolder


def fit_thresholds(run: RunFolder, source: Path, engine: Engine) -> int:
    """Saves them in the run, and returns the number of images that they rest on."""
    with locked(run.path):
        pictures = LabelledPictures(source, run.record.attributes, run.record.preprocessing.size)
        if pictures.unreadable:
            raise CarveError(f"{pictures.unreadable[0]}. Mend it, or take it out of {source}.")
        _refuse_seen_pictures(run, pictures, source)
        digests = list(pictures.files)
        if not pictures.labels(digests).any():
            raise CarveError(f"{source} has no labels. Give each image all the attributes that it has.")
        tagger = run.tagger(engine)
        scores = tagger.scores(map(tagger.load, pictures.files.values()), len(digests))
        run.save_thresholds(labelled_thresholds(scores, pictures.labels(digests)))
    return len(digests)


def _refuse_seen_pictures(run: RunFolder, pictures: LabelledPictures, source: Path) -> None:
    data = None
    with suppress(CarveError):  # a run may live on without its data
        data = run.find_data()
    for split, harm in (("train", "whose scores are memorised"), ("test", "which must steer nothing")):
        if data and split in data.record.splits:
            seen = [
                pictures.files[one] for one in set(data.split(split).images.digests()) & set(pictures.files)
            ]
            if seen:
                raise CarveError(
                    f"{source} has {counted(len(seen), f'{split} image')}, {harm}, such as {min(seen)}. "
                    "Use val images, or new ones."
                )
