"""Photos that no text gave a concept. Without a development set, they teach when to say nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carving.annotate.identities import small_pictures
from carving.arrays import Indices
from carving.data.images import Unreadable
from carving.data.pictures import Pictures
from carving.data.sources import read_without_attributes
from carving.data.walk import image_files
from carving.models.folder import not_among

# What is known of a photo: its text mentions a concept, the user says that it shows none, its text mentions
# none, or it has no text. A photo of several kinds counts as the first.
MENTIONED, NONE, UNMENTIONED, UNLABELLED = range(4)
# Of each other kind it uses one for so many photos with a concept, but this many if there are.
ONE_FOR, FEWEST = 8, 2_000


@dataclass(frozen=True)
class Others:
    none: Sequence[Path] = ()
    unmentioned: Sequence[Path] = ()
    unlabelled: Sequence[Path] = ()
    stands_for: float = 1  # each of `unmentioned`, for so many such photos

    @classmethod
    def named(cls, unlabelled: Sequence[Path], none: Sequence[Path]) -> "Others":
        """From --unlabelled and --none."""
        empty = [image for folder in none for image in read_without_attributes(folder)]
        return cls(empty, (), image_files(list(unlabelled)) if unlabelled else ())

    def sampled(self, unmentioned: Sequence[str], mentioned: int) -> "Others":
        """With those of the texts, and few enough to add little to the cost."""
        most = max(mentioned // ONE_FOR, FEWEST)

        def some(files: Sequence[Path | str]) -> list[Path]:
            rows = np.sort(np.random.default_rng(0).permutation(len(files))[:most])
            return [Path(files[row]) for row in rows]

        return Others(
            some(self.none), some(unmentioned), some(self.unlabelled), max(len(unmentioned) / most, 1)
        )

    @property
    def are_named(self) -> bool:
        return bool(self.none or self.unlabelled)

    def after(
        self, files: list[Path], pictures: Pictures, skip_unreadable: bool
    ) -> tuple[list[Path], Pictures, Indices]:
        """The photos with a concept, followed by those of these that are new. Also each one's kind."""
        kinds = [MENTIONED] * len(files)
        for kind, listed in (NONE, self.none), (UNMENTIONED, self.unmentioned), (UNLABELLED, self.unlabelled):
            # Nobody asked for the unmentioned ones, so they stop nothing.
            faults = Unreadable(skip_unreadable or kind == UNMENTIONED)
            rows, found = small_pictures(listed, faults)
            faults.announce()
            if kind == NONE:
                fresh = not_among(found, pictures, "of --none, for a text that mentions a concept", "image")
            else:
                fresh = found.find_in(pictures) < 0
            files = files + [listed[row] for row in rows[fresh]]
            pictures = Pictures.joined([pictures, found[fresh]])
            kinds += [kind] * int(fresh.sum())
        return files, pictures, np.array(kinds)


NO_OTHERS = Others()
