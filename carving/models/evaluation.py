"""Scoring a tagger on one split of a data folder."""

from carving.data.examples import name_key
from carving.data.folder import DataFolder
from carving.errors import CarveError
from carving.metrics import Scores, score
from carving.models.tagger import Tagger


def evaluate(tagger: Tagger, data: DataFolder, split_name: str) -> Scores:
    """Attributes are matched by name. Those that the data set does not label are left out of the ranking."""
    size = data.record.size
    if (size, size) != tagger.image_size:
        command, _ = data.command_for_size(tagger.image_size[0])
        raise CarveError(
            f"{data.path} holds {size}-pixel images, but this model takes {tagger.image_size[0]}. "
            f"Prepare them again:\n  {command}"
        )
    column = {name_key(name): index for index, name in enumerate(tagger.attributes)}
    if unknown := [name for name in data.record.attributes if name_key(name) not in column]:
        raise CarveError(
            f"{data.path} has attributes that this model does not: {', '.join(unknown)}. "
            f"Prepare it with only the model's: {', '.join(tagger.attributes)}."
        )
    split = data.split(split_name)
    scores = tagger.scores(split.images, len(split.labels))
    columns = [column[name_key(name)] for name in data.record.attributes]
    return score(scores[:, columns], split.labels, data.record.attributes)
