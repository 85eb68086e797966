"""Thresholds from fully labelled images."""

from pathlib import Path

from carving.data.folder import DataFolder
from carving.data.truth import LabelledPictures
from carving.errors import CarveError, counted
from carving.methods.thresholds import labelled_thresholds
from carving.models.tagger import Tagger


def tuned_thresholds(tagger: Tagger, source: Path, data: DataFolder | None) -> tuple[list[float], int]:
    """And the number of images that they rest on. None of those may be in the data's train or test split."""
    pictures = LabelledPictures(source, tagger.attributes, tagger.image_size[0])
    if pictures.unreadable:
        raise CarveError(f"{pictures.unreadable[0]}. Mend it, or take it out of {source}.")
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
    digests = list(pictures.files)
    if not pictures.labels(digests).any():
        raise CarveError(f"{source} has no labels. Give each image all the attributes that it has.")
    scores = tagger.scores(map(tagger.load, pictures.files.values()), len(digests))
    return labelled_thresholds(scores, pictures.labels(digests)), len(digests)
