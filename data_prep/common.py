"""What the scripts for public data sets share."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from carving.cli.prep import print_counts
from carving.data.folder import DataFolder
from carving.data.labelled import LabelledImages
from carving.data.prep import PrepOptions, prepare
from carving.labels import Labels
from carving.nets.folder import stored_size


def prepare_and_report(
    splits: dict[str, LabelledImages], arguments: argparse.Namespace, command: Sequence[str]
) -> DataFolder:
    """`arguments` has the options of `add_output_arguments`. `command` makes the same data again."""
    options = PrepOptions(
        stored_size(arguments.net, arguments.size), skip_unreadable=arguments.skip_unreadable
    )
    data = prepare(splits, arguments.out, options, command)
    print_counts(data.path)
    return data


def one_label_each(complete: LabelledImages, rng: np.random.Generator) -> LabelledImages:
    """Drawn uniformly from each image's true labels."""
    names = complete.labels.names
    drawn = np.array([rng.choice(np.flatnonzero(row)) for row in complete.labels.yes])
    return replace(complete, labels=Labels.of(names, drawn[:, None] == np.arange(len(names))))
